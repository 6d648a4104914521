"""The gate, which promotes a policy to production only on the evidence of fresh episodes."""
