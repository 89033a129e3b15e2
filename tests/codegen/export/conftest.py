import shutil
from pathlib import Path

import pytest
from support.cuda.target import cuda_target

from lanewise.cli.main import main


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The folder of a build of kernels.py."""
    folder = tmp_path_factory.mktemp("built")
    source = shutil.copy(Path(__file__).with_name("kernels.py"), folder)
    with cuda_target():
        assert main(["build", source, "-o", str(folder), "--arch", "sm_75,sm_90,sm_100"]) == 0
    return folder
