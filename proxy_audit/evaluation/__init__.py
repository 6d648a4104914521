"""Questions that fresh episodes settle, for any trainer that can play its policies."""
