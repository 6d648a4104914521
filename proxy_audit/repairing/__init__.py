"""This package proposes new weights for the terms of a hacked reward, from recorded episodes."""
