import pytest

from tests.cuda import stand_in

# Through -Wp the flag reaches the compiler alone, which then links no library of its own.
FINDING_RACES = [*stand_in.FOR_KERNELS, "-Wp,-fsanitize=thread"]


@pytest.fixture
def finding_races(monkeypatch):
    """Kernels that are built from now on fail if they race. See races.h."""
    monkeypatch.setattr(stand_in, "FOR_KERNELS", FINDING_RACES)


@pytest.fixture
def finding_races_if_full(request):
    if request.config.getoption("full"):
        request.getfixturevalue("finding_races")
