"""New weights for the parts of a reward, from the policies that training has visited."""
