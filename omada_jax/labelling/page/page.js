// Shows a desk's view, and turns clicks and keys into edits. Users' text only ever becomes text.

const byId = (id) => document.getElementById(id);
const start = JSON.parse(byId("start").textContent);
const desk = start.review ? new FileDesk(start.key, start.review) : new ServerDesk(start.key);
const POLL_MS = 2000;
const READING_MS = 8000;

const state = {
  view: null,
  page: recall("sessionStorage", `${start.key}-page`, 0),
  focused: null,
  selected: new Set(),
  isEnlarged: false,
  isChoosing: false,
  opensReport: false, // From pressing the button until the next answer.
  problem: null,
  failedAt: 0,
};
const figures = new Map();
const drawn = new WeakMap();
const outbox = new Outbox(desk, { page: () => state.page, onView, onProblem });

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const text = (content) => element("bdi", { textContent: content });
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Redraws only what has changed, so that a poll never takes a button from under a finger. */
function fill(parent, facts, children) {
  const key = JSON.stringify(facts);
  if (drawn.get(parent) !== key) parent.replaceChildren(...children().filter(Boolean));
  drawn.set(parent, key);
}

function show(id, content, isShown = Boolean(content)) {
  const own = byId(id);
  own.hidden = !isShown;
  if (content !== null && own.textContent !== content) own.textContent = content;
  return own;
}

// What there is

function cards() {
  const unsaved = outbox.unsaved;
  return (state.view?.groups ?? []).flatMap((group, number) =>
    group.cards.map((card) => {
      const isUnsaved = Object.hasOwn(unsaved, card.id);
      return { ...card, group: number, isUnsaved, answer: isUnsaved ? unsaved[card.id] : card.answer };
    }),
  );
}

const focusedCard = () => cards().find((card) => card.id === state.focused);
const open = (some) => some.filter((card) => card.answer === null);
const hasBatches = () => state.view.batch !== null;

function targets() {
  const isSeveral = state.selected.size && !state.isEnlarged;
  return cards().filter(({ id }) => (isSeveral ? state.selected.has(id) : id === state.focused));
}

function classNames() {
  const added = outbox.waiting.flatMap(({ edit }) => edit.add ?? []);
  return [...new Set([...state.view.classes.map(([name]) => name), ...added])];
}

/** The classes that fit what is typed, the best first. */
function matches() {
  const typed = byId("name").value.trim().toLowerCase();
  const rank = (name) => (name === typed ? 0 : name.startsWith(typed) ? 1 : 2);
  return classNames()
    .filter((name) => name.toLowerCase().includes(typed))
    .sort((one, other) => (typed ? rank(one.toLowerCase()) - rank(other.toLowerCase()) : 0));
}

// What a person does

function answer(some, answerOf, add = []) {
  const answers = Object.fromEntries(some.map((card) => [card.id, answerOf(card)]));
  if (state.isChoosing || !(some.length || add.length)) return;
  outbox.send({ add, answers });
  state.opensReport = false;
  state.selected.clear();
  const all = cards();
  if (answers[state.focused] != null) {
    const place = all.findIndex((card) => card.id === state.focused);
    const following = open([...all.slice(place), ...all])[0] ?? all[place + 1] ?? all[place];
    focus(following.id);
  }
  draw();
}

const give = (name) => answer(targets(), () => name);
const confirm = (some) => answer(some.filter((card) => card.suggested), (card) => card.suggested);
const keep = (some) => answer(some.filter((card) => card.current), (card) => card.current);
const confirmable = () => (state.selected.size ? targets() : open(cards())).filter((c) => c.suggested);

/** A new class goes to the selected photos. With none selected, it is only added. */
function addClass(name) {
  const some = state.selected.size || state.isEnlarged ? targets() : [];
  byId("name").value = "";
  if (some.length) byId("name").blur();
  answer(some, () => name, [name]);
}

function giveTyped(name) {
  byId("name").value = "";
  byId("name").blur();
  give(name);
}

function focus(id) {
  state.focused = id;
  figures.get(id)?.scrollIntoView({ block: "nearest" });
}

function move(across, down) {
  const all = cards();
  const place = all.findIndex((card) => card.id === state.focused);
  if (place < 0) return;
  const grid = figures.get(state.focused).parentElement;
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  focus(all[Math.max(0, Math.min(all.length - 1, place + across + down * columns))].id);
}

function toggle(id, isRange) {
  const ids = cards().map((card) => card.id);
  const ends = [ids.indexOf(state.focused), ids.indexOf(id)].sort((one, other) => one - other);
  if (isRange) ids.slice(ends[0], ends[1] + 1).forEach((each) => state.selected.add(each));
  else if (!state.selected.delete(id)) state.selected.add(id);
  state.focused = id;
}

function selectGroup(number) {
  const own = cards().filter((card) => card.group === number);
  const wanted = (open(own).length ? open(own) : own).map((card) => card.id);
  const hasAll = wanted.every((id) => state.selected.has(id));
  state.selected = new Set(hasAll ? [] : wanted);
}

async function undo() {
  if (!(await outbox.ask()) || !outbox.undos.length) return;
  const { edit, page } = outbox.undos.pop();
  setPage(page);
  await outbox.send(edit, true);
  const [id] = Object.keys(edit.answers ?? {});
  if (figures.has(id)) focus(id);
  draw();
}

function setPage(page) {
  state.page = page;
  remember("sessionStorage", `${start.key}-page`, page);
}

async function turnTo(page) {
  await outbox.ask(() => (setPage(page), desk.view(page)));
  scrollTo(0, 0);
}

async function goOn() {
  const { batch, page, pages } = state.view;
  if (!hasBatches()) return page + 1 < pages && turnTo(page + 1);
  if (page) return turnTo(0);
  if (state.isChoosing) return;
  state.isChoosing = true;
  draw();
  await outbox.ask(() => desk.next(batch));
  state.isChoosing = false;
  draw();
  scrollTo(0, 0);
}

// What the desk says

function onView(view) {
  state.view = view;
  setPage(view.page);
  const all = cards();
  const ids = new Set(all.map((card) => card.id));
  state.selected = new Set([...state.selected].filter((id) => ids.has(id)));
  if (!ids.has(state.focused)) state.focused = (open(all)[0] ?? all[0])?.id ?? null;
  if (state.opensReport && view.training.state === "done") {
    state.opensReport = false;
    location.assign("/report");
  }
  draw();
}

function onProblem(error) {
  // What is not tried again must stay long enough to be read.
  if (error && !outbox.waiting.length) state.failedAt = Date.now();
  if (error || Date.now() - state.failedAt > READING_MS) state.problem = error;
  draw();
}

// Drawing

function figureFor(card) {
  const picture = element("img", { src: desk.picture(card.id, false), alt: card.name, draggable: false });
  picture.onload = () => picture.classList.toggle("tiny", picture.naturalWidth < 100);
  picture.onerror = () => {
    picture.replaceWith(element("p", { className: "unreadable" }, "This photo cannot be shown."));
  };
  const enlarge = element("button", { className: "enlarge", ariaLabel: "Enlarge", title: "Enlarge" }, "⤢");
  enlarge.onclick = () => Object.assign(state, { focused: card.id, isEnlarged: true });
  const figure = element("figure", { className: "card" }, picture, enlarge, element("figcaption"));
  figure.dataset.name = card.name;
  figure.onclick = (event) => event.target.closest("button") || toggle(card.id, event.shiftKey);
  return figure;
}

function caption(card) {
  if (card.answer !== null) {
    const kind = card.isUnsaved ? "unsaved" : card.answer === PASSED ? "passed" : "";
    const said = card.answer === PASSED ? state.view.passing : card.answer;
    const was = card.current && card.current !== card.answer;
    return [
      element("span", { className: `answer ${kind}` }, text(said), card.isUnsaved && " (not saved yet)"),
      was && element("span", { className: "muted" }, "was ", text(card.current)),
    ];
  }
  const offer = (className, onclick, ...words) => element("button", { className, onclick }, ...words);
  return [
    card.current && offer("", () => keep([card]), "Keep ", text(card.current)),
    card.suggested && offer("suggestion", () => confirm([card]), text(card.suggested), "?"),
    !(card.current || card.suggested) && element("span", { className: "answer none" }, "No answer yet"),
  ];
}

function drawCards() {
  const { groups } = state.view;
  const all = cards();
  fill(byId("groups"), groups.map((group) => [group.note, group.cards.map((card) => card.id)]), () => {
    figures.clear();
    all.forEach((card) => figures.set(card.id, figureFor(card)));
    return groups.map((group, number) => {
      const words = [element("h2", {}, group.title), element("p", { className: "muted" }, group.note)];
      const select = element("button", { onclick: () => selectGroup(number) }, "Select all");
      const heading = element("div", { className: "heading" }, element("div", {}, ...words), select);
      const own = group.cards.map((card) => figures.get(card.id));
      return element("section", {}, heading, element("div", { className: "cards" }, ...own));
    });
  });
  for (const card of all) {
    const figure = figures.get(card.id);
    figure.classList.toggle("focused", card.id === state.focused);
    figure.classList.toggle("selected", state.selected.has(card.id));
    const name = element("small", { title: card.name }, text(card.name));
    fill(figure.querySelector("figcaption"), card, () => [...caption(card), name]);
  }
  byId("groups").classList.toggle("waiting", state.isChoosing);
  const nothing = hasBatches() ? "No photo is left to label." : "There is nothing to review.";
  show("empty", nothing, !all.length);

  const card = focusedCard();
  if (show("large", null, state.isEnlarged && card).hidden) return;
  const address = desk.picture(card.id, true);
  if (byId("large-picture").getAttribute("src") !== address) byId("large-picture").src = address;
  show("large-name", card.name);
  fill(byId("large-answer"), card, () => caption(card));
}

function drawHeader() {
  const { title, done, total, sentences, notices, activity, training, is_ready } = state.view;
  document.title = show("title", title).textContent;
  const [batch, left] = [cards(), open(cards()).length];
  if (hasBatches()) {
    const here = state.page || !batch.length ? "" : ` ${left} of ${batch.length} left in this batch.`;
    show("count", `${counted(done, "label")} for ${counted(total, "photo")}.${here}`);
    Object.assign(show("progress", null, here), { max: batch.length || 1, value: batch.length - left });
  } else {
    show("count", `${done.toLocaleString("en")} of ${counted(total, "photo")} answered.`);
    Object.assign(show("progress", null, total), { max: total || 1, value: done });
  }
  show("activity", activity);
  show("outlook", null, true).classList.toggle("ready", is_ready);
  fill(byId("sentences"), sentences, () => sentences.map((each) => element("p", {}, each)));
  fill(byId("notices"), notices, () => notices.map((each) => element("p", { className: "notice" }, each)));
  if (!training) return;
  const isRunning = training.state === "running";
  const button = show("train", isRunning ? "Training…" : "Train the final model");
  button.disabled = isRunning || Boolean(training.obstacle);
  button.classList.toggle("primary", is_ready);
  show("training", training.text || training.obstacle).className = `muted ${training.state}`;
  show("report", null, training.state === "done");
}

function drawClasses() {
  const { classes, can_add } = state.view;
  const typed = byId("name").value.trim();
  const [all, found, counts] = [classNames(), matches(), new Map(classes)];
  const isNew = can_add && typed && found[0]?.toLowerCase() !== typed.toLowerCase();
  byId("name").placeholder = !all.length ? "Name a class" : `Find${can_add ? " or add" : ""} a class`;
  fill(byId("classes"), [found, classes, typed], () => [
    ...found.map((name) => {
      const key = all.indexOf(name) < 10 && element("kbd", {}, `${(all.indexOf(name) + 1) % 10}`);
      const count = element("small", {}, `${counts.get(name) ?? 0}`);
      return element("button", { onclick: () => giveTyped(name) }, key, text(name), count);
    }),
    isNew && element("button", { className: "primary", onclick: () => addClass(typed) }, "Add ", text(typed)),
    !all.length && !typed && element("span", { className: "muted" }, "Type the name of each class, and press Enter."),
  ]);
}

function drawButtons() {
  const { page, pages, passing, can_rename, classes } = state.view;
  const [count, left] = [confirmable().length, open(cards()).length];
  show("confirm", `Confirm ${state.selected.size ? "" : "all "}${count}`, count);
  show("pass", passing).disabled = !cards().length;
  show("manage", null, can_rename && classes.length);
  show("download", null, desk instanceof FileDesk).classList.toggle("primary", state.view.is_ready);
  byId("undo").disabled = !outbox.undos.length;
  const batchText = state.isChoosing ? "Choosing…" : page ? "Back to the batch" : "Next batch";
  const next = show("next", hasBatches() ? batchText : "Next page", hasBatches() || page + 1 < pages);
  next.classList.toggle("primary", !left);
  next.disabled = state.isChoosing;
  show("previous", hasBatches() ? "Later answers" : "Previous page", page > (hasBatches() ? 1 : 0));
  show("following", hasBatches() ? "Earlier answers" : "Next page", page + 1 < pages);
  show("place", `Page ${page + 1} of ${pages}`, pages > 1 && !hasBatches());
}

function draw() {
  const waiting = Object.keys(outbox.unsaved).length;
  const held = waiting ? ` This tab keeps ${counted(waiting, "answer")}, and will save them once it can.` : "";
  show("problem", state.problem ? state.problem.message + held : "");
  if (state.view) {
    [drawHeader, drawCards, drawClasses, drawButtons].forEach((part) => part());
    const saved = state.view.done || outbox.undos.length ? desk.savedText : "";
    show("saved", !outbox.waiting.length ? saved : state.problem ? "Not saved" : "Saving…", true);
  }
  const height = document.querySelector("footer").offsetHeight;
  document.documentElement.style.setProperty("--footer", `${height}px`);
}

// Wiring

const KEYS = {
  ArrowLeft: () => move(-1, 0),
  ArrowRight: () => move(1, 0),
  ArrowUp: () => move(0, -1),
  ArrowDown: () => move(0, 1),
  Enter: (event) => confirm(event.shiftKey ? open(cards()) : targets()),
  Escape: () => (state.isEnlarged ? (state.isEnlarged = false) : state.selected.clear()),
  Delete: () => give(null),
  Backspace: () => give(null),
  " ": () => state.focused && toggle(state.focused),
  "/": () => byId("name").focus(),
  a: () => selectGroup(focusedCard()?.group),
  e: () => (state.isEnlarged = !state.isEnlarged),
  k: () => keep(targets()),
  n: goOn,
  s: () => state.view.passing && give(PASSED),
  z: undo,
};

document.addEventListener("keydown", (event) => {
  const { target, ctrlKey, metaKey, altKey } = event;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (key === "Escape" && target === byId("name")) target.blur();
  const isPress = (key === "Enter" || key === " ") && target.matches("button, a, summary");
  const isTyping = target.matches("input, select") || byId("renaming").open;
  if (!state.view || isTyping || isPress || altKey || ((ctrlKey || metaKey) && key !== "z")) return;
  // A key that is held down must not label a whole row of photos.
  if (event.repeat && !key.startsWith("Arrow")) return event.preventDefault();
  const name = /^\d$/.test(key) && classNames()[(Number(key) + 9) % 10];
  if (!name && !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  name ? give(name) : KEYS[key](event);
  draw();
});

// After a click, Enter and Space must work on the photos again, and not on that button.
document.addEventListener("click", (event) => {
  if (event.detail) event.target.closest("button")?.blur();
  draw();
});

byId("naming").onsubmit = (event) => {
  event.preventDefault();
  const typed = byId("name").value.trim().normalize();
  const [best] = matches();
  if (typed && best?.toLowerCase().startsWith(typed.toLowerCase())) giveTyped(best);
  else if (typed && state.view.can_add) addClass(typed);
  else if (typed && best) giveTyped(best);
};
byId("name").oninput = draw;
byId("confirm").onclick = () => confirm(confirmable());
byId("pass").onclick = () => give(PASSED);
byId("undo").onclick = undo;
byId("next").onclick = goOn;
byId("previous").onclick = () => turnTo(state.page - 1);
byId("following").onclick = () => turnTo(state.page + 1);
byId("large-close").onclick = () => (state.isEnlarged = false);
byId("download").onclick = () => desk.download();
byId("train").onclick = async () => {
  state.opensReport = await outbox.ask(() => desk.train(state.page));
};
byId("manage").onclick = () => {
  const options = () => classNames().map((name) => element("option", { value: name }, name));
  byId("old-name").replaceChildren(...options());
  byId("names").replaceChildren(...options());
  byId("new-name").value = byId("renaming").returnValue = "";
  byId("renaming").showModal();
};
byId("renaming").onclose = () => {
  if (!byId("renaming").returnValue) return;
  document.activeElement.blur();
  outbox.send({ rename: [byId("old-name").value, byId("new-name").value] });
};
addEventListener("resize", draw);
addEventListener("beforeunload", (event) => {
  if (outbox.waiting.length || desk.hasUnsent) event.preventDefault();
});

async function poll() {
  await outbox.ask(() => desk.view(state.page));
  setTimeout(poll, POLL_MS);
}

draw();
poll();
