import pytest


@pytest.fixture
def small():
    """Makes a trainer whose steps take milliseconds."""
    from proxy_audit.tasks.letters import make_model, make_trainer

    def make(*arguments, **changes):
        settings = {"max_steps": 8, "per_device_train_batch_size": 16, "num_generations": 4}
        return make_trainer(make_model(0, 30), *arguments, **settings | changes)

    return make
