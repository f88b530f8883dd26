"""When to reorder and how much, and what the habit of always filling up costs."""

from scipy import stats

import bellmark as bm

demand = stats.binom.pmf(range(13), 12, 0.35)
shop = bm.examples.inventory(capacity=25, demand=demand, order_cost=12, holding_cost=0.4)
best, habit = bm.solve(shop, average=True), bm.evaluate(shop, "fill-up", average=True)
reorder_at = max(stock for stock, order in best.policy.items() if order)
print(f"At {reorder_at} or fewer, order up to {best.policy[0]}.")
print(f"That earns {best.start_value:.2f} a week, against {habit.start_value:.2f} for filling up.")
best.plot().savefig("inventory.png")
