"""This package audits TRL's GRPO and RLOO trainers. Only `attach` may be imported without TRL."""
