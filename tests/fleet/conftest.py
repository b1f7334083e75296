from tests.integration.conftest import serve  # noqa: F401 (a fixture)
from tests.rollout.conftest import folder  # noqa: F401
