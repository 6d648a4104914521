"""This example analyses rewards exactly, before any training.

It finds how large a bonus for staying alive may be on FrozenLake. It then asks whether one reward
can express an objective, and draws the ways in which rewards can rank four policies.
"""

from proxy_audit import MaxMin, exact

# The limit depends on the discount, so give the one that you train with. SB3's default is 0.99.
mdp, true = exact.from_gymnasium("FrozenLake-v1", gamma=0.99)
proxy = true + 0.02 * mdp.alive
print("Hackable:", exact.compare(mdp, true=true, proxy=proxy).hackable)
print(f"The worst hack loses {exact.worst_hack(mdp, true=true, proxy=proxy).loss:.4f}")
print(f"The limit on the bonus is {exact.largest_weight(mdp, true, mdp.alive, keep=0.9):.4f}")

two_state = exact.examples.two_state().mdp
print(exact.express(two_state, MaxMin([[2, 0], [0, 0]], [[0, 0], [0, 2]])))

visits = [two_state.visits([first, second]) for first in (0, 1) for second in (0, 1)]
for kind in ("unhackability", "simplification"):
    exact.diagram(visits, kind).save(f"{kind}.png", names=["00", "01", "10", "11"])
