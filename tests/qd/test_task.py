import pytest

from popl import InputError, qd


def test_presets_have_the_papers_maps():
    counts = {name: [axis.count for axis in qd.read_task(name).axes] for name in qd.list_presets()}
    assert counts == {"opinions": [20], "poetry": [5, 5], "stories": [4, 4], "story-ending": [20], "story-genre": [20]}


def test_the_papers_edges_are_symmetric_and_belong_to_the_upper_bin():
    axis = qd.Axis(name="a", question="?", labels=("x", "y"), edges="paper")
    assert axis.fixed_edges == (0.005, 0.02, 0.05, 0.2, 0.5, 0.8, 0.95, 0.98, 0.995)
    bins = qd.Bins("a", 10, axis.labels, edges=axis.fixed_edges)
    assert [bins.locate(value) for value in (0.0, 0.499, 0.5, 1.0)] == [0, 4, 5, 9]
    assert len(axis.model_copy(update={"bins": 20}).fixed_edges) == 19


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("quality =", "qualty =", "unknown key qualty. Did you mean quality?"),
        ("write =", "# write =", "the key write is missing"),
        ("initial = 8", 'server = "http://127.0.0.1:1"', "unknown key server"),
        ("quality =", "# quality =", "the key quality is missing"),
        ("question =", "# question =", "mood needs a question"),
        ("initial = 8", 'evaluator = "evaluate.py"', "never runs code"),
        ("initial = 8", 'format = "python code"', "format: "),
        ("initial = 8", 'api_key = "made-up"', "unknown key api_key"),
        ("initial = 8", 'mutation = "far"', "mutation: Input should be 'adaptive'"),
        ("initial = 8", "temperature = nan", "temperature: "),
        ("initial = 8", "initial = 8\ninitial = 9", "not valid TOML.*line 4"),
        ("initial = 8", "x = " + "[" * 5000, "nested|not valid TOML"),
        ("initial = 8", "#" * 2**20, "limit is 1 MB"),
        ("initial = 8", "initial =\u00a08", "line 3, column 10.*no-break space"),
        ("bins = 6", "bins = 0", r"axes\[1\].bins: "),
        ("bins = 6", 'judge = "os.system"', r"axes\[1\].judge: "),
        ("bins = 6", "edges = [0.5, 0.2]", r"axes\[1\]: edges must increase"),
        ("bins = 6", 'bins = 6\nedges = "paper"', "bins = 10 or bins = 20"),
        ("bins = 6", "depth = 3", "move depth above the first"),
        ('"sad", "glad"', '"sad", "Sad"', "labels must all differ"),
        ('["sad", "glad"]', '"sad, glad"', r"axes\[1\].labels: Input should be a list"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_its_key(task_file, old, new, message):
    task_file.write_text(task_file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        qd.read_task(task_file)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_saved_on_windows_reads_the_same(task_file, encoding):
    text = task_file.read_text().replace("Monday", "caf\u00e9 \u2019n\u2019 bar")
    task_file.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert qd.read_task(task_file).seeds[0] == "A grim and sour caf\u00e9 \u2019n\u2019 bar."


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_never_guessed(task_file, encoding):
    task_file.write_text(task_file.read_text().replace("Monday", "caf\u00e9"), encoding)
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        qd.read_task(task_file)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match="opinions, poetry"):
        qd.read_task("opinion")
