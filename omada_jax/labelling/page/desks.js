// Where the page's answers go: to a server, or into this browser. See messages.py for the fields.
"use strict";

const PASSED = "";

/** A refusal is final. Any other failure may pass, so its edit is sent again. */
class Refusal extends Error {}

function recall(storage, key, otherwise) {
  try {
    return JSON.parse(window[storage].getItem(key)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** Says whether it could. A browser may forbid storage. */
function remember(storage, key, value) {
  try {
    window[storage].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

class ServerDesk {
  savedText = "Saved";

  constructor(key) {
    this.key = key;
  }

  async #ask(path, body) {
    const headers = { "Content-Type": "application/json", "X-Desk": this.key };
    const method = body ? "POST" : "GET";
    const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
      throw new Error("The server does not answer. Start it again with the same command.");
    });
    const reply = await response.json().catch(() => ({}));
    if (response.ok) return reply;
    const detail = typeof reply.detail === "string" ? reply.detail : "";
    const Kind = response.status === 422 || response.status === 413 ? Refusal : Error;
    throw new Kind(detail || "The server has met a fault. Its terminal says more.");
  }

  view = (page) => this.#ask(`/api/view?page=${page}`);
  edit = (edit, page) => this.#ask(`/api/edit?page=${page}`, edit);
  next = (batch) => this.#ask(`/api/next?after=${batch}`, {});
  train = (page) => this.#ask(`/api/train?page=${page}`, {});
  picture = (id, large) => `/photos/${id}${large ? "?large=true" : ""}`;
}

/** For the one-file review. It keeps the answers in the browser until they are downloaded. */
class FileDesk {
  constructor(key, review) {
    this.key = key;
    this.review = review;
    this.kept = { answers: review.answers, classes: review.view.classes.map(([name]) => name) };
    this.isStored = true;
    this.downloaded = JSON.stringify(review.answers);
  }

  get savedText() {
    if (!this.hasUnsent) return "Saved";
    return this.isStored ? "Kept in this browser" : "Press Save the answers before you close this";
  }

  get hasUnsent() {
    return JSON.stringify(this.kept.answers) !== this.downloaded;
  }

  picture = (id) => this.review.pictures[id];

  #load() {
    // Another tab may have added to them.
    if (this.isStored) this.kept = recall("localStorage", this.key, this.kept);
    return this.kept;
  }

  async view(page) {
    const { answers, classes } = this.#load();
    const { pages, pictures } = this.review;
    const shown = Object.keys(pictures).map((id) => answers[id]);
    const done = shown.filter((answer) => answer !== null).length;
    page = Math.max(0, Math.min(page, pages.length - 1));
    const groups = (pages[page] ?? []).map((group) => ({
      ...group,
      cards: group.cards.map((card) => ({ ...card, answer: answers[card.id] })),
    }));
    const view = { ...this.review.view, groups, page, done, total: shown.length };
    view.classes = classes.map((name) => [name, shown.filter((answer) => answer === name).length]);
    return { view: { ...view, pages: Math.max(1, pages.length), is_ready: done === shown.length } };
  }

  async edit({ add = [], answers = {}, remove = [] }, page) {
    const before = this.#load();
    const after = { ...before.answers, ...answers };
    const named = [...before.classes, ...add, ...Object.values(answers).filter(Boolean)];
    const used = new Set(Object.values(after));
    const classes = [...new Set(named)].filter((name) => used.has(name) || !remove.includes(name));
    this.kept = { answers: after, classes };
    this.isStored = remember("localStorage", this.key, this.kept);
    const undo = {
      answers: Object.fromEntries(Object.keys(answers).map((id) => [id, before.answers[id]])),
      remove: classes.filter((name) => !before.classes.includes(name)),
    };
    return { undo, ...(await this.view(page)) };
  }

  /** The table that `ReviewedTable.save` writes. */
  download() {
    const { answers } = this.#load();
    const { titles, rows, given, outcomes, columns, file } = this.review;
    const isFormula = (text) => /^\s*[=+\-@＝＋－＠]/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
    const filled = rows.map(({ id, held, cells }) => {
      if (id === null || answers[id] === given[id]) return cells;
      const answer = answers[id];
      const kind = answer ? (answer === held ? "same" : "other") : answer === PASSED ? "passed" : "none";
      const own = [...cells];
      for (const [title, value] of Object.entries(outcomes[kind])) {
        own[columns[title]] = value ?? (isFormula(answer) ? `'${answer}` : answer);
      }
      return own;
    });
    const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
    const text = [titles, ...filled].map((cells) => cells.map(quoted).join(",") + "\n").join("");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    link.download = file;
    link.click();
    this.downloaded = JSON.stringify(answers);
  }
}

/** Sends edits in order, and keeps each one, also over a reload, until the desk has it. */
class Outbox {
  #turn = Promise.resolve();

  constructor(desk, { page, onView, onProblem }) {
    Object.assign(this, { desk, page, onView, onProblem, undos: [] });
    this.waiting = recall("sessionStorage", desk.key, []);
  }

  /** The answers that are not saved yet, by id. */
  get unsaved() {
    return Object.assign({}, ...this.waiting.map(({ edit }) => edit.answers));
  }

  send(edit, isUndo = false) {
    this.waiting.push({ edit, isUndo });
    remember("sessionStorage", this.desk.key, this.waiting);
    return this.ask();
  }

  /** After the waiting edits, `request` asks the desk for a view. Says whether all went well. */
  ask(request) {
    this.#turn = this.#turn.then(async () => {
      try {
        while (this.waiting.length) await this.#sendFirst();
        if (request) this.onView((await request()).view);
        this.onProblem(null);
        return true;
      } catch (error) {
        this.onProblem(error);
        return false;
      }
    });
    return this.#turn;
  }

  async #sendFirst() {
    const { edit, isUndo } = this.waiting[0];
    const done = () => {
      this.waiting.shift();
      remember("sessionStorage", this.desk.key, this.waiting);
    };
    const { undo, view } = await this.desk.edit(edit, this.page()).catch((error) => {
      if (error instanceof Refusal) done();
      throw error;
    });
    done();
    if (!isUndo) this.undos.push({ edit: undo, page: view.page });
    this.onView(view);
  }
}
