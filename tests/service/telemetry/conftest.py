from tests.service.models.rollout.conftest import folder  # noqa: F401
