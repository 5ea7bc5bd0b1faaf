import pytest

from popl import InputError
from popl.design import StudySpecification, read_specification

ATTRIBUTES = '[attributes]\nbrand = ["A", "B", "C"]\nprice = [10, 20.5, 30]\n'
PROHIBITION = '[[prohibited]]\nbrand = "A"\nprice = 10\n'


@pytest.fixture
def read_study(tmp_path):
    def read_text(text, name="study.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_specification(tmp_path / name)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ("tasks = 8\n" + ATTRIBUTES + PROHIBITION).replace("\n", "\r\n"),
        'Task_Count = 8\nbrand = ["A", "B", "C"]\nprice = [10, 20.5, 30]\nprohibited = [{Brand = "a", price = "10"}]',
        ATTRIBUTES.replace("attributes", "Attributes") + "tasks = 8\n" + PROHIBITION,
        '[design]\ntasks = "8"\n[attributes.brand]\nlevels = ["A", "B", "C"]\n'
        "[attributes.price]\nLevels = [10, 20.5, 30]\n" + PROHIBITION.replace("10", "[10.0]"),
        'tasks = 8\n[[attribute]]\nname = "brand"\nlevels = ["A ", "B", "C"]\n'
        '[[attribute]]\nname = "price"\nvalues = [10, 20.5, 30]\n'
        + PROHIBITION.replace("[[prohibited]]", "[prohibitions]"),
        'tasks = 8\n[brand]\nlevels = ["A", "B", "C"]\n[price]\nlevels = [10, 20.5, 30]\n' + PROHIBITION,
    ],
)
def test_spellings_give_the_same_study(read_study, text):
    assert read_study(text) == read_study("tasks = 8\n" + ATTRIBUTES + PROHIBITION)


def test_levels_keep_their_types_in_json(read_study):
    settings = 'none = true\ncompletion_url = "https://example.com/?id={id}"\nrespondent_parameter = "pid"\n'
    study = read_study(
        settings + ATTRIBUTES + 'wifi = [false, true]\nsize = ["1", "2"]\n' + PROHIBITION + "[profile]\nage = [20, 30]"
    )
    stored = study.model_dump(mode="json")
    for copy in study, read_specification(stored), StudySpecification(**stored):
        assert copy == study
        assert repr(list(copy.attributes.values())[1:]) == "[(10, 20.5, 30), (False, True), ('1', '2')]"
    assert (study.none_label, study.profile_questions[0].options) == ("None of these", ("20", "30"))


def test_overrides_replace_settings_and_preserve_the_none_label(read_study):
    study = read_study('none = "Walk away"\ntasks = 8\n' + ATTRIBUTES)
    assert read_specification(study, task_count=5, versions=None).task_count == 5
    assert read_specification(study, none=True).none_label == "Walk away"
    assert read_specification(study, none=False).none_label is None


def test_attributes_are_read_from_text_and_csv_files(read_study):
    assert read_study(ATTRIBUTES, "study.toml.txt") == read_study(ATTRIBUTES)
    study = read_study("Attribute,Level\nbrand,A\n,B\nwarranty,1 year\nwarranty,3 years\nprice,10\n,20", "levels.csv")
    assert study.attributes == {"brand": ("A", "B"), "warranty": ("1 year", "3 years"), "price": ("10", "20")}


def test_maxdiff_items_are_read_from_text_csv_and_toml(read_study):
    items = ["Tea", "Café, black", "Water", "Juice", "Milk", "Cola"]
    expected = read_specification(items)
    assert (expected.is_maxdiff, expected.alternative_count, expected.task_count) == (True, 3, 6)
    assert read_study("\r\n".join(items), "items.txt", "cp1252") == expected
    assert read_study("item\n" + "\n".join(f'"{item}"' for item in items), "items.csv") == expected
    assert read_study(f"items = {items}", encoding="utf-16") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("taks = 8\n" + ATTRIBUTES, "taks = 8 is an unknown key. Did you mean tasks"),
        (ATTRIBUTES + "taks = 8", "attributes.taks is 8. It must be a list"),
        (ATTRIBUTES.replace("attributes", "atributes"), "atributes = .* Did you mean attributes"),
        ("prohibted = [{brand = 'A'}]\n" + ATTRIBUTES, "prohibted = .* Did you mean prohibited"),
        ("itmes = ['a', 'b', 'c', 'd']", "itmes = .* Did you mean items"),
        ("tasks = 8\ntask_count = 9\n" + ATTRIBUTES, "tasks is set twice: 8 and 9"),
        ("tasks = 2.5\n" + ATTRIBUTES, "tasks must be an integer, not 2.5"),
        ("tasks = true\n" + ATTRIBUTES, "tasks must be an integer, not True"),
        ("tasks = 0\n" + ATTRIBUTES, "tasks .* from 1 to 200, not 0"),
        ("alternatives = 6\n" + ATTRIBUTES, "alternatives .* from 2 to 5, not 6"),
        ("seed = -1\n" + ATTRIBUTES, "seed .* not -1"),
        ("versions = 1000\ntasks = 50\n" + ATTRIBUTES, "versions = 1000 give 150,000 rows"),
        ("none = 3\n" + ATTRIBUTES, "none must be true, false or a label, not 3"),
        ("completion_url = 'javascript:alert(1)'\n" + ATTRIBUTES, "completion_url is 'javascript:alert"),
        (ATTRIBUTES + "size = [8]", r"attributes.size is \[8\]. It needs at least 2"),
        (ATTRIBUTES + "size = ['S', 'M', 'S']", "attributes.size has 'S' twice"),
        (ATTRIBUTES + "size = ['S', 's']", "attributes.size has 'S' and 's'"),
        (ATTRIBUTES + "size = [8, 8.0]", "attributes.size has 8 and 8.0"),
        (ATTRIBUTES + "size = ['$8', '8']", r"attributes.size has '\$8' and '8'"),
        (ATTRIBUTES + "size = [8, nan]", "attributes.size has the entry nan"),
        (ATTRIBUTES + "size = ['S', '']", "attributes.size has the entry ''"),
        (ATTRIBUTES + "size = [[1], [2]]", r"attributes.size has the entry \[1\]"),
        (ATTRIBUTES + "size = [S, M]", r"not valid TOML at 'size = \[S, M\]'.*line 4"),
        (ATTRIBUTES + "Price = [1, 2]", "attributes.price and attributes.Price"),
        (ATTRIBUTES + "Version = [1, 2]", "attributes.Version: the name 'Version'"),
        (ATTRIBUTES + f"size = {list(range(195))}", "attributes has 201 levels"),
        (ATTRIBUTES + "[attributes.size]\nlevles = [1, 2]", "attributes.size.levles = .* Did you mean levels"),
        (ATTRIBUTES + "[profile]\nbrand = ['A', 'B']", "attributes.brand and profile.brand"),
        (ATTRIBUTES + "[profile.age]\nquestion = 'Age?'", "profile.age is missing"),
        (ATTRIBUTES + PROHIBITION.replace("10", "15"), "prohibited.price has 15, which is not a level.*10, 20.5, 30"),
        (
            ATTRIBUTES + PROHIBITION.replace("brand", "bran"),
            "prohibited.bran = 'A' names no attribute. Did you mean brand",
        ),
        (ATTRIBUTES + PROHIBITION + "tasks = 8", "prohibited.tasks = 8 .* Move it above"),
        (ATTRIBUTES + PROHIBITION.replace("10", "[10, 20.5, 30]"), "excludes every product with brand = 'A'"),
        (
            ATTRIBUTES + PROHIBITION.replace("10", "[20.5, 30]") + PROHIBITION.replace('"A"', '["B", "C"]'),
            "prohibited confounds brand and price",
        ),
        (
            "alternatives = 5\n[attributes]\na = [1, 2]\nb = [1, 2, 3]\n[[prohibited]]\na = 1\nb = 1",
            "need 10 distinct tasks, but the 5 products that prohibited allows give 1",
        ),
        ("versions = 1\ntasks = 1\n" + ATTRIBUTES, "tasks = 1, .* cannot identify the 4 effects.* at least 2 tasks"),
        ("title = 'x'", "no attributes and no items"),
        ("items = ['a', 'b', 'c', 'd']\n" + ATTRIBUTES, "both attributes and items"),
        ("items = ['a', 'b', 'c', 'A']", "items has 'a' and 'A'"),
        ("items = ['a', 'b', 'c', 'd']\nnone = true", "none is 'None of these', but a MaxDiff"),
        ("items = ['a', 'b', 'c', 'd']\nalternatives = 5", "4 items give 0 with alternatives = 5"),
    ],
)
def test_error_names_the_invalid_key_and_value(read_study, text, message):
    with pytest.raises(InputError, match=f"study.toml.*{message}"):
        read_study(text)


def test_jointly_confounded_attributes_are_rejected():
    """The allowed products have c = a + b, although each pair of attributes is identified."""
    rules = [{"a": a, "b": b, "c": c} for a in (0, 1) for b in (0, 1) for c in (0, 1, 2) if c != a + b]
    with pytest.raises(InputError, match="confounds"):
        read_specification({"attributes": {"a": [0, 1], "b": [0, 1], "c": [0, 1, 2]}, "prohibited": rules})
