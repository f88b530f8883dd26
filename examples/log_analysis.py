"""Each page's chance of leading to a sale, from a log of visits that is simulated here."""

import bellmark as bm

SITE = {
    "home": [(0.5, "product", 0), (0.1, "home", 0), (0.4, "left", 0)],
    "product": [(0.3, "home", 0), (0.2, "basket", 0), (0.5, "left", 0)],
    "basket": [(0.4, "bought", 1), (0.3, "product", 0), (0.3, "left", 0)],
}
site = bm.MDP.from_function(
    lambda page, _: SITE[page], lambda page: ["browse"] * (page in SITE), start="home"
)
bm.simulate(site, episodes=20_000, seed=0, max_steps=8).save("visits.csv")

log = bm.Episodes.from_table("visits.csv")
chances, check = bm.estimate(log), bm.compare(log)
print(chances, chances.to_frame(), f"Pages where history matters: {check.flagged}", sep="\n")
chances.plot().savefig("conversion.png")
