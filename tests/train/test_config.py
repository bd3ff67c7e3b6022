import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from potfit import PotfitError
from potfit.support import limits
from potfit.support.wording import parse_duration, parse_size
from potfit.support.yaml_text import yaml_text
from potfit.train.settings.config import gather_settings, template
from potfit.train.settings.groups import Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.resolve import settle


@pytest.fixture(scope="module")
def settings_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "fit.yaml"

    def read(text, **given):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return gather_settings(path, given)

    return read


def test_the_template_changes_nothing_and_each_of_its_lines_works(settings_of):
    assert settings_of(template()) == Settings()
    lines = re.findall(r"^# (\w+: .*  # .*)$", template(), re.MULTILINE)
    assert {line.split(":")[0] for line in lines} == Settings.model_fields.keys() - {"pace"}
    for line in lines:
        settings = settings_of(line)
        assert settings_of(yaml_text(settings.model_dump(mode="json"))) == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "'epoch' is not a known setting. Did you mean 'epochs'"),
        (
            "loss: {forces: {wieght: 2}}",
            "loss.forces: 'wieght' is not a known setting. Did you mean 'weight'",
        ),
        ("loss: {forces: {kind: l2}}", "loss.forces.kind cannot be 'l2'"),
        ("loss: {forces: -1}", "loss.forces.weight cannot be -1"),
        ("schedule: {by: epoch, point: []}", "Did you mean 'points'"),
        ("schedule: {points: [[0, 1], [50, 0]]}", "at most 1"),
        ("schedule: cosin", "'cosine'"),
        ("read: {energy_units: eV}", "Did you mean 'energy_unit'"),
        ("batch_size: 4", "Did you mean 'batch_atoms'"),
        ("Batch-Size: 4", "Did you mean 'batch_atoms'"),
        ("basis_sice: 4", "Did you mean 'basis_size'"),
        ("r_max: 4", "Did you mean 'cutoff'"),
        ("seed: !!set [1]", "not valid YAML"),
        ("epochs: yes", "yes or no"),
        ("epochs: 2\nepochs: 3", "(?s)epochs is set twice.*line 2"),
        ("time: soon", "such as 90s"),
        ("memory_limit: 8", "such as 500MB"),
        ("learning_rate: .nan", "finite"),
        ("model: mace", "equivariant, local"),
        ("- epochs", "setting: value"),
        ("a: [", "not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_mend(settings_of, text, message):
    with pytest.raises(PotfitError, match=r"fit\.yaml") as caught:
        settings_of(text)
    assert re.search(message, str(caught.value))


def test_every_choice_is_read_in_any_letter_case(settings_of):
    choices = {
        "model": "eam+local",
        "preset": "accurate",
        "dtype": "float64",
        "optimizer": "adamw",
        "schedule": "cosine",
        "select_by": "valid_loss",
        "select_direction": "max",
    }
    loud = {name: value.upper() for name, value in choices.items()}
    assert settings_of(yaml.safe_dump(loud)) == settings_of("", **loud) == Settings(**choices)
    text = (
        "model: %s\npair_form: %s\nloss: {%s: {kind: %s}, a: {target: %s}}\n"
        "schedule: {by: %s, between: %s, points: [[0, 1]]}"
    )
    words = ("pair", "morse", "energy", "huber", "forces", "epoch", "jumps")
    usual, titled = (
        settle(settings_of(text % own), Hooks()) for own in (words, tuple(map(str.title, words)))
    )
    assert titled == usual
    assert (usual.loss["energy"].kind, usual.loss["a"].target) == ("huber", "forces")
    both = settings_of("loss: {energy: {kind: mse}}", loss={"ENERGY": 7})
    term = settle(both, Hooks()).loss["energy"]
    assert (term.kind, term.weight) == ("mse", 7)


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("channels", limits.MOST_CHANNELS),
        ("layers", limits.MOST_LAYERS),
        ("ensemble", limits.MOST_MEMBERS),
        ("packs", limits.MOST_PACKS),
        ("micro_batches", limits.MOST_PACKS),
        ("basis_size", limits.MOST_BASIS_FUNCTIONS),
        ("batch_atoms", limits.MOST_ATOMS),
        ("max_shapes", limits.MOST_SHAPES),
        ("epochs", limits.MOST_EPOCHS),
        ("steps", limits.LARGEST_COUNT),
    ],
)
def test_a_setting_may_reach_its_limit_but_not_pass_it(settings_of, name, limit):
    assert getattr(settings_of(f"{name}: {limit}"), name) == limit
    with pytest.raises(PotfitError, match=f"{name} cannot be {limit + 1}: the limit is {limit:,}"):
        settings_of(f"{name}: {limit + 1}")


def aliases(form, count):
    """Lines of which each uses the one before, in the place of the X in `form`."""
    lines = (f"a{i + 1}: &a{i + 1} {form.replace('X', f'*a{i}')}\n" for i in range(count))
    return "a0: &a0 {k: 1}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("[X, X, X, X, X, X, X, X, X]", 12), "limit of 100,000 values"),
        (aliases("{<<: [X, X, X, X, X, X, X, X, X]}", 8), "limit of 100,000 values"),
        (aliases("[X]", 30), "(?s)nested deeper.*line 20,"),
        ("frozen: &a [*a]", "nested deeper"),
        ("frozen: " + "[" * 100_000, "nested deeper"),
        ("#" * (limits.LONGEST_YAML + 1), "longer than the limit"),
    ],
    ids=["aliases", "merges", "chain", "loop", "brackets", "length"],
)
def test_yaml_past_a_limit_is_refused(settings_of, text, message):
    with pytest.raises(PotfitError, match=message):
        settings_of(text)


def test_ordinary_aliases_work(settings_of):
    loss = settings_of("loss: {energy: &a {kind: mse}, forces: *a, stress: {<<: *a}}").loss
    assert [term.kind for term in loss.values()] == ["mse"] * 3


def test_arguments_override_the_file_entry_by_entry(settings_of):
    text = "epochs: 3\nlearning_rate: 1e-3\nloss: {energy: {kind: mse, weight: 2}, stress: 0}"
    settings = settings_of(text, time="2m", loss={"energy": 5}, seed=None)
    assert (settings.epochs, settings.time, settings.learning_rate) == (None, 120, 1e-3)
    assert (settings.loss["energy"].kind, settings.loss["energy"].weight) == ("mse", 5)
    assert settings.loss["stress"].weight == 0


def test_an_argument_replaces_the_stored_settings_that_it_decides(settings_of):
    text = "model: local\nlayers: 1\nchannels: 32\nvalidation_interval: 1"
    assert settings_of(text, model="Local").layers == 1
    assert settings_of(text, model="equivariant").layers is None
    assert settings_of(text, validation_steps=5).validation_interval is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(settings_of, encoding):
    assert settings_of("# Å\r\ncutoff: 4.5\r\n".encode(encoding)).cutoff == 4.5


def test_yaml_does_not_turn_numbers_or_names_into_others(settings_of):
    settings = settings_of("epochs: 010\ngroup_weights: {NO: 2}\ncheckpoint_interval: 1:00:00")
    assert (settings.epochs, settings.group_weights) == (10, {"NO": 2})
    assert settings.checkpoint_interval == 3600


def test_durations_and_sizes():
    assert list(map(parse_duration, ["90", "1.5m", "1h 30m", "1:30:00"])) == [90, 90, 5400, 5400]
    assert list(map(parse_size, ["500MB", "2 g", "1GiB"])) == [5e8, 2e9, 2**30]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
keys = st.sampled_from(["points", "weight", "by", "forces", "H", 1, "elements"])
values = st.recursive(
    scalars, lambda v: st.lists(v, max_size=2) | st.dictionaries(keys, v, max_size=2)
)


@given(values)
def test_any_value_is_taken_or_refused_plainly(settings_of, value):
    for name in Settings.model_fields:
        try:
            assert isinstance(settings_of(yaml.safe_dump({name: value})), Settings)
        except PotfitError as error:
            assert name in str(error)
