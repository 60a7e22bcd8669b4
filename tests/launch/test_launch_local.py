"""local.sh, with a stub in place of Python."""

import pytest

AWKWARD = '--config.data.source=it\'s my "data" $HOME & more'


def trainer(box, body):
    box.stub("trainer", "id=${*: -1}; id=${id#*=}\n" + body)
    box.env["PYTHON"] = "trainer"


@pytest.mark.parametrize("printed", [False, True])
def test_each_process_gets_its_number_and_the_flags(box, printed):
    trainer(box, 'printf "%s\\n" "$JAX_LOCAL_DEVICE_IDS" "$@" >"$BOX/flags$id"')
    flags = ["--processes=3", "--gpus", "--port=1234", "--", "--config=digits", AWKWARD]
    result = box.run("local.sh", *["--print"] * printed, *flags)
    if printed:
        box.stub("pasted", result.stdout)
        result = box.run(box.folder / "bin" / "pasted")
    assert result.returncode == 0
    for index in range(3):
        assert box.lines(f"flags{index}") == [
            *(str(index), "-m", "omada_jax", "train", "--config=digits", AWKWARD),
            *("--coordinator=127.0.0.1:1234", "--processes=3", f"--process-id={index}"),
        ]


def test_a_failure_ends_a_process_that_hangs(box):
    trainer(
        box,
        """if ((id == 0)); then trap '' TERM; touch "$BOX/deaf"; exec sleep 600; fi
        until [[ -e $BOX/deaf ]]; do sleep 0.05; done; exit 3""",
    )
    result = box.run("local.sh", "--port=1234", "--grace=1", "--", "--config=digits")
    assert result.returncode == 3 and "Process 1" in result.stderr


def test_sigterm_reaches_every_process_and_waits_for_the_save(box):
    trainer(
        box,
        """trap 'trap "" TERM; sleep 0.$((id * 5)); echo $id >>"$BOX/saved"; exit 75' TERM
        echo $id >>"$BOX/started"; while true; do sleep 0.05; done""",
    )
    process = box.start("local.sh", "--port=1234", "--", "--config=digits")
    box.wait_for("started", 2)
    process.terminate()
    assert box.finish(process).returncode == 75
    assert sorted(box.lines("saved")) == ["0", "1"]
