from functools import cache

import pytest


@pytest.fixture(scope="session", autouse=True)
def packages_listed_once():
    """Each promotion lists the installed packages, which is slow and gives the same answer here."""
    from proxy_audit.gating import packaging

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packaging, "packages_distributions", cache(packaging.packages_distributions))
        yield
