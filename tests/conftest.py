import os
from pathlib import Path

import pytest

from shared.host import configure_process

configure_process()  # as a command does, or the tests crawl beside another job


@pytest.fixture(scope="session")
def kit():
    """The folder of real data, `$STRAIGHTFLOW_KIT/data`."""
    if not os.environ.get("STRAIGHTFLOW_KIT"):
        pytest.skip("set STRAIGHTFLOW_KIT to run the tests on real data")
    return Path(os.environ["STRAIGHTFLOW_KIT"]).resolve() / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRAIGHTFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
