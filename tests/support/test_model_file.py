import numpy as np
import pytest

from popl.support import InputError
from popl.support.model_file import StoredModel, read_model, write_model


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_values_are_rejected_and_the_existing_file_is_preserved(tmp_path, value):
    path = tmp_path / "model.popl"
    write_model(path, StoredModel("test", {}, {"draws": np.ones(2), "mask": np.ones(2, bool)}))
    with pytest.raises(InputError, match=r"float16 array 'draws' has NaN or infinite values \(1 of 2\)"):
        write_model(path, StoredModel("test", {}, {"draws": np.array([0, value], np.float16)}))
    assert list(tmp_path.iterdir()) == [path]
    assert read_model(path).arrays["draws"].tolist() == [1, 1]
