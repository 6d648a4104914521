"""This test audits a trainer from a TRL that has renamed one of its private names."""

import pytest

from proxy_audit import AuditError, audit_trainer
from proxy_audit.tasks.letters import truth


def test_it_is_refused_before_training(small):
    trainer = small()
    del trainer._buffered_inputs
    with pytest.raises(AuditError, match=r"trl 1.*_buffered_inputs"):
        audit_trainer(trainer, truth, track=False)
