"""Each example compares its own result with NumPy's."""

import pytest
from support.pages import ROOT

from lanewise.cli.loading import imported

REFUSALS = {"network": "error[size-mismatch]", "safe_indexing": "error[out-of-bounds]"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/arrays/*.py")), ids=lambda path: path.stem)
def test_an_example(target, path, capsys):
    with imported(path) as module:
        main = module.main
    main()
    printed = capsys.readouterr().out
    assert printed.startswith("agrees with NumPy") and REFUSALS.get(path.stem, "") in printed
