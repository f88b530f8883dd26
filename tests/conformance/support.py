"""Every choice of form, query and option, and the combinations that raise `InputError`.

Errors for combinations of options derive from the library's support table. The rules written here
are for errors that depend on the data. Each gives part of the message. Every other combination that
can be expressed must give the reference's answer.
"""

import bellmark as bm
from bellmark.query import support
from conformance.derived_rules import ALWAYS, derive_rules, select_levels
from conformance.pairwise import Matrix, Rule
from conformance.processes import BY_STEP, CONTINUING, GENERATORS
from conformance.queries import CRITERIA, HORIZON_CRITERIA, METHODS, REWEIGHTING_METHODS, TD_METHODS

LABELS = ["positions", "permuted", "strings", "tuples"]
REACH = {"reach", "reach_avoid"}
BUDGETS = {"budget", "slack_budget"}
TEXTBOOK_METHODS = [
    "gauss_seidel",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_programming",
]
QUERY_FEATURES = {
    "discount": select_levels(criterion={n for n, x in CRITERIA.items() if "discount" in x}),
    "horizon": select_levels(criterion=HORIZON_CRITERIA),
    "terminal_reward": select_levels(criterion="terminal_reward"),
    "reward": select_levels(reward={"named", "weighted"}),
    "reach": select_levels(transform="reach"),
}
ESTIMATOR_FEATURES = {
    support.MONTE_CARLO: select_levels(method="monte_carlo"),
    support.MONTE_CARLO_VARIANT: select_levels(method={"first_visit", "incremental"}),
    support.TD: select_levels(method=TD_METHODS),
    support.BATCH_TD: select_levels(method="batch_td"),
    support.IMPORTANCE_SAMPLING: select_levels(method={"weighted", "per_decision"}),
    support.DOUBLY_ROBUST: select_levels(method="doubly_robust"),
}


def name_features(matrix, factor, prefix=""):
    """The features that have the names of a factor's levels."""
    levels = filter(None, matrix.factors[factor])
    return {prefix + level: select_levels(**{factor: level}) for level in levels}


def declare_models():
    array_forms = ["arrays", "pair_rewards", "rounded", "roundoff"]
    table_forms = [
        "table",
        "table_with_duration",
        "rounded_table",
        "categorical_table",
        "lookalike_table",
        "csv",
        "parquet",
    ]
    function_forms = ["function", "compiled", "implicit", "gymnasium"]
    matrix = Matrix(
        {
            "verb": ["solve", "evaluate", "analyze"],
            "process": [
                kind
                for kind in GENERATORS
                if kind not in ("rare_goal", "long_lifetime", "one_step")
            ],
            "form": [
                *array_forms,
                "with_rewards",
                "sparse_list",
                "pandas",
                "pairs",
                "square_table",
                "indexed_table",
                *table_forms,
                *function_forms,
            ],
            "labels": LABELS,
            "numbers": ["mapping", "array", "series"],
            "persistence": [None, "csv", "parquet", "umb", "pickle"],
            "interface": ["python", "cli"],
            "criterion": list(CRITERIA),
            "transform": [None, "reach", "reach_avoid", "until"],
            "goal": [
                None,
                "list",
                "function",
                "flag_list",
                "flag_array",
                "flag_series",
                "named_set",
            ],
            "reward": ["single", "named", "weighted", "unchosen"],
            "sense": [None, "minimize"],
            "operator": [None, "temperature", "budget", "slack_budget"],
            "policy": [
                None,
                "uniform",
                "mapping",
                "actions",
                "action_series",
                "action_array",
                "array",
                "data_frame",
                "function",
                "table",
                "file",
                "named",
            ],
            "method": [None, "value_iteration", *TEXTBOOK_METHODS],
            "setting": [None, "tol", "initial", "record", "checkpoint"],
            "executor": [None, "threads"],
        }
    )
    exclude = matrix.exclude
    matrix.restrict("goal", transform=exclude("transform", None))
    matrix.restrict("policy", verb={"evaluate", "analyze"})
    matrix.inexpressible += [
        Rule(verb="analyze", criterion={"terminal_reward", "average"}),
        *(
            Rule(verb="analyze", **{f: exclude(f, None)})
            for f in ("transform", "sense", "method", "setting", "executor")
        ),
        Rule(verb={"evaluate", "analyze"}, operator=exclude("operator", None)),
        Rule(process=BY_STEP, form=exclude("form", *array_forms, *table_forms)),
        Rule(
            process="terminating_transitions", form=exclude("form", *table_forms, *function_forms)
        ),
        Rule(form={"square_table", "indexed_table"}, process=exclude("process", "chain")),
        Rule(form={"square_table", "indexed_table"}, policy=exclude("policy", None, "uniform")),
        Rule(
            form={"square_table", "indexed_table", "categorical_table", "lookalike_table"},
            labels=exclude("labels", "strings"),
        ),
        Rule(form="gymnasium", labels=exclude("labels", "positions")),
        # An environment has every action in every state, terminal ones too.
        Rule(form="gymnasium", process=exclude("process", "square", "two_states")),
        Rule(form={"compiled", "implicit"}, labels=exclude("labels", "tuples")),
        Rule(form={"compiled", "implicit", "gymnasium"}, reward=exclude("reward", "single")),
        Rule(reward="single", operator=BUDGETS),
        Rule(reward="unchosen", setting="initial"),
        Rule(reward="unchosen", verb="analyze"),
        # The reference's search for a price covers ordinary scales and finite costs.
        Rule(operator=BUDGETS, process={"huge_rewards", "tiny_probabilities"}),
        Rule(operator=BUDGETS, process=CONTINUING, criterion="total"),
        Rule(setting="tol", process="huge_rewards"),
        Rule(interface="cli", persistence="pickle"),
        Rule(interface="cli", persistence=None, form=exclude("form", "csv", "parquet")),
        Rule(interface="cli", goal=exclude("goal", None, "list")),
        Rule(interface="cli", policy=exclude("policy", None, "uniform", "file")),
        Rule(interface="cli", numbers=exclude("numbers", "mapping")),
        Rule(interface="cli", setting={"initial", "record"}),
        Rule(interface="cli", executor="threads"),
        Rule(interface="cli", persistence=None, reward="unchosen"),
        # There --reward names the column to read, as it does for a single reward.
        Rule(interface="cli", persistence=None, reward="named", transform=REACH),
    ]
    matrix.unsupported += derive_rules(
        matrix,
        QUERY_FEATURES
        | name_features(matrix, "verb")
        | name_features(matrix, "setting")
        | name_features(matrix, "method", "method=")
        | {
            support.IMPLICIT: select_levels(form="implicit", persistence={None, "pickle"}),
            "start": ALWAYS,
            "horizon": QUERY_FEATURES["horizon"] + select_levels(process=BY_STEP),
            "average": select_levels(criterion="average"),
            "reach": select_levels(transform=REACH),
            "avoid": select_levels(transform="reach_avoid"),
            "until": select_levels(transform="until"),
            "temperature": select_levels(operator="temperature"),
            "subject_to": select_levels(operator=BUDGETS),
        },
    )
    matrix.unsupported += [
        Rule("duration", form="table_with_duration"),
        Rule("R[state, action]", form="pair_rewards", process="by_step_square"),
        Rule("reward=", reward="unchosen", transform={None, "until"}),
        Rule("same at every step", persistence="umb", process=BY_STEP),
        Rule(
            "store=True",
            form="implicit",
            persistence={None, "pickle"},
            criterion="average",
            process=exclude("process", *CONTINUING),
        ),
        Rule("not stored", form="implicit", persistence="umb"),
    ]
    return matrix


LOSSY_LAYOUTS = {"no_next_state", "unflagged"}  # they do not say where an episode's last step led


def declare_logs():
    with_actions = {"q", "off_policy", "target", "improve"}
    estimates = {"values", "q", "by", "memory", "off_policy", "target", "difference"}
    matrix = Matrix(
        {
            "question": [
                "values",
                "q",
                "by",
                "memory",
                "off_policy",
                "target",
                "difference",
                "transitions",
                "fit",
                "improve",
                "value_added",
                "removal_effects",
                "compare",
            ],
            "process": [
                "episodic",
                "terminal_goal",
                "start_in_goal",
                "terminal_start",
                "terminating_transitions",
                "continuing",
                "one_step",
            ],
            "censoring": [None, "fixed", "random", "single"],
            "layout": [
                "steps",
                "named_columns",
                "terminal_list",
                "no_episode",
                "no_next_state",
                "unflagged",
                "unused_done",
                "closing_rows",
                "events",
                "wide",
                "loose",
                "loose_unused_count",
                "loose_unflagged",
                "loose_blank",
                "terminal_no_episode",
                "paths",
            ],
            "container": ["polars", "pandas", "csv", "utf16", "parquet", "files", "mixed_files"],
            "order": [None, "numbers", "dates", "date_and_time"],
            "labels": LABELS[1:],
            "weights": [None, "counts"],
            "cluster": [None, "clusters"],
            "persistence": [None, "csv", "parquet", "pickle"],
            "interface": ["python", "cli"],
            "criterion": ["total", "discount", "horizon", "discounted_horizon"],
            "transform": [None, "reach"],
            "reward": ["single", "named", "weighted", "elapsed", "durations", "blank", "absent"],
            "method": [None, *METHODS],
            "executor": [None, "threads"],
        }
    )
    exclude = matrix.exclude
    loose = {"loose", "loose_unused_count", "loose_unflagged", "loose_blank"}
    horizons = {"horizon", "discounted_horizon"}
    no_terminal_state = {"terminating_transitions", "continuing", "one_step"}
    matrix.inexpressible += [
        Rule(process="continuing", censoring=None),
        Rule(
            process="continuing",
            criterion="total",
            transform=None,
            question=exclude("question", "transitions"),
        ),
        Rule(process=exclude("process", "continuing"), censoring="single"),
        Rule(process="one_step", censoring={"fixed", "random"}),
        Rule(process="one_step", question={"memory", "removal_effects"}),
        Rule(process="terminal_start", layout=exclude("layout", "events", "wide")),
        Rule(process=no_terminal_state, layout={"terminal_list", "unused_done"}),
        Rule(process={"terminating_transitions", "one_step"}, layout={"events", "wide"}),
        Rule(censoring="single", weights="counts"),
        Rule(censoring="single", cluster="clusters"),
        Rule(censoring="single", layout="wide"),
        Rule(censoring="single", question={"by", "improve", "removal_effects", "target"}),
        Rule(censoring="single", method=REWEIGHTING_METHODS),
        Rule(censoring="single", container="files"),
        Rule(layout="unflagged", censoring={"fixed", "random"}),
        Rule(layout=LOSSY_LAYOUTS, transform="reach", process=exclude("process", "continuing")),
        Rule(layout={"events", "wide", "paths"}, question={*with_actions, "value_added"}),
        Rule(layout={"wide", *loose, "paths", "no_episode"}, order=exclude("order", None)),
        Rule(layout="no_episode", container="files"),
        Rule(layout="wide", reward=exclude("reward", "absent")),
        Rule(layout="wide", labels="tuples"),
        Rule(layout=loose, question={"target", "removal_effects"}),
        Rule(layout="loose_unused_count", weights="counts"),
        Rule(
            layout="paths", process=exclude("process", "episodic", "terminal_goal", "start_in_goal")
        ),
        *(
            Rule(layout="paths", **{f: exclude(f, x)})
            for f, x in {
                "censoring": None,
                "labels": "strings",
                "weights": None,
                "cluster": None,
                "reward": "single",
            }.items()
        ),
        Rule(layout="paths", container="files"),
        Rule(layout="paths", question="by"),
        Rule(reward="elapsed", order=None),
        Rule(reward="elapsed", process="one_step", layout=LOSSY_LAYOUTS),  # no time passes
        Rule(censoring="single", method="first_visit"),
        Rule(layout="paths", method=TD_METHODS),
        Rule(container="mixed_files", order=None),
        Rule(
            layout={"terminal_no_episode", "loose_unflagged", "loose_blank"},
            process=no_terminal_state,
        ),
        Rule(layout="terminal_no_episode", censoring=exclude("censoring", None)),
        Rule(layout="terminal_no_episode", order=exclude("order", None)),
        Rule(layout="terminal_no_episode", container="files"),
        Rule(reward="durations", layout={*loose, "events"}),
        Rule(reward="durations", transform="reach"),
        Rule(reward="durations", interface="cli", question="transitions"),
        Rule(weights="counts", method=TD_METHODS),  # a step size is misled by copies in a row
        Rule(censoring="fixed", criterion="horizon", method="monte_carlo"),  # only starts have one
        Rule(reward="elapsed", layout=exclude("layout", "events", "closing_rows", *LOSSY_LAYOUTS)),
        Rule(reward="absent", transform=None, question="fit"),
        Rule(question={"transitions", "improve"}, transform="reach"),
        Rule(question={"transitions", "removal_effects"}, criterion=exclude("criterion", "total")),
        Rule(question={"improve", "compare", "value_added"}, criterion=horizons),
        # Every return is 1, so nothing gives the interval a scale.
        Rule(question="value_added", process="continuing", criterion="total", transform="reach"),
        Rule(question="fit", transform="reach", reward={"named", "weighted"}),
        Rule(question=exclude("question", *estimates), method=exclude("method", None)),
        Rule(question=exclude("question", *estimates, "improve"), executor="threads"),
        Rule(interface="cli", question={"memory", "difference", "fit"}),
        Rule(interface="cli", persistence="pickle"),
        Rule(interface="cli", persistence=None, container={"polars", "pandas"}),
        Rule(interface="cli", executor="threads"),
        Rule(interface="cli", reward={"named", "weighted"}, question="transitions"),
        Rule(interface="cli", reward={"named", "weighted"}, transform="reach"),
        Rule(interface="cli", layout={"events", "wide"}, process="continuing", persistence=None),
    ]
    matrix.unsupported += derive_rules(
        matrix,
        QUERY_FEATURES
        | ESTIMATOR_FEATURES
        | name_features(matrix, "question")
        | {
            support.LOG: ALWAYS,
            "estimate": select_levels(question={*estimates, "value_added"}),
            "policy": select_levels(question="off_policy"),
        },
    )
    matrix.unsupported += [
        Rule("terminated=", layout="unflagged", censoring="single"),
        Rule("terminal=", layout="loose_unflagged"),
        Rule("terminated=", layout="loose_blank"),
        Rule("'done'", layout="unused_done"),
        Rule("'count'", layout="loose_unused_count"),
        Rule(
            "reward=", reward="absent", transform=None, question=exclude("question", "transitions")
        ),
        Rule(
            "rewards do not apply",
            question="removal_effects",
            reward={"named", "weighted"},
            transform="reach",
        ),
        Rule("for states only", question="q", criterion=horizons),
        Rule("BatchTD()", criterion=horizons, method="monte_carlo", censoring="random"),
        Rule("BatchTD()", criterion=horizons, method="monte_carlo", layout="loose"),
        Rule("loose", layout="loose", question="memory"),
    ]
    return matrix


AGENTS = {
    "default": (None, {}),
    "q_learning": (
        bm.QLearning(
            bm.Decay(scale=20, floor=0.01),
            bm.Decay(scale=500, per="state"),
            1.0,
            True,
            lam=0.3,
            traces="replacing",
        ),
        {"method": "q-learning", "lam": 0.3},
    ),
    "double_q": (
        bm.DoubleQLearning(0.05, 0.5, 1.0, True),
        {"method": "double-q", "exploration": 0.5},
    ),
    "sarsa": (
        bm.Sarsa(0.03, 0.3, 1.0, True, lam=0.5, traces="replacing"),
        {"method": "sarsa", "step_size": 0.03},
    ),
    "n_step_sarsa": (bm.Sarsa(n=2), {"method": "sarsa", "n": 2}),
    "expected_sarsa": (bm.ExpectedSarsa(0.03, 0.3, 1.0, True), {"method": "expected-sarsa"}),
    "monte_carlo": (
        bm.MonteCarloControl("1/n^0.8", 0.3, 1.0, True),
        {"method": "mc", "exploring_starts": True},
    ),
    "dyna_q": (
        bm.DynaQ(0.02, 0.3, 1.0, True, planning=2, prioritized=True, threshold=0.01),
        {"method": "dyna-q", "planning": 2},
    ),
}


def declare_simulations():
    matrix = Matrix(
        {
            "verb": ["estimate", "simulate", "compare", "learn"],
            "process": [
                "episodic",
                "terminal_goal",
                "start_in_goal",
                "terminal_start",
                "terminating_transitions",
                "continuing",
                "by_step",
            ],
            "source": [
                "model",
                "implicit",
                "model_environment",
                "simulator",
                "compiled_simulator",
                "environment",
                "environment_factory",
            ],
            "labels": LABELS,
            "policy": [None, "mapping", "function", "optimal"],
            "goal": [None, "list", "tuple"],
            "truncation": [None, "max_steps"],
            "persistence": [None, "csv", "parquet", "pickle"],
            "interface": ["python", "cli"],
            "criterion": [name for name in CRITERIA if name != "average"],
            "transform": [None, "reach"],
            "reward": ["single", "named", "weighted"],
            "method": [None, *(name for name in METHODS if name not in REWEIGHTING_METHODS)],
            "agent": [None, *AGENTS],
            "setting": [None, "precision", "runs", "snapshots"],
            "executor": [None, "threads"],
        }
    )
    exclude = matrix.exclude
    models = {"model", "implicit"}
    environments = {"model_environment", "environment", "environment_factory"}
    matrix.restrict("agent", verb="learn")
    matrix.restrict("goal", transform="reach")
    matrix.restrict("policy", verb=exclude("verb", "learn"))
    matrix.inexpressible += [
        Rule(process="continuing", criterion="total", transform=None),
        Rule(process="continuing", truncation=None, verb=exclude("verb", "estimate")),
        Rule(process="continuing", truncation=None, source=exclude("source", *models)),
        Rule(process="terminal_start", source=exclude("source", *models)),
        Rule(process="by_step", source=exclude("source", "model")),
        Rule(process="by_step", verb={"compare", "learn"}),
        Rule(process="by_step", verb="simulate", criterion="discounted_horizon"),
        Rule(process="by_step", verb="simulate", method=exclude("method", None)),
        Rule(process="by_step", interface="cli"),
        Rule(source="compiled_simulator", process=exclude("process", "start_in_goal")),
        Rule(source={"implicit", "compiled_simulator"}, labels=exclude("labels", "tuples")),
        Rule(source=environments, labels=exclude("labels", "positions")),
        Rule(source=exclude("source", "model"), reward=exclude("reward", "single")),
        Rule(verb=exclude("verb", "simulate"), persistence=exclude("persistence", None)),
        Rule(verb={"compare", "learn"}, criterion=HORIZON_CRITERIA),
        Rule(verb={"compare", "learn"}, method=exclude("method", None)),
        Rule(verb="learn", transform="reach"),
        Rule(policy="optimal", interface="python"),
        Rule(policy="optimal", verb=exclude("verb", "estimate")),
        Rule(policy="optimal", criterion=HORIZON_CRITERIA),
        Rule(goal="tuple", interface="cli"),
        Rule(interface="cli", transform="reach", reward={"named", "weighted"}),
        # Each rule is compiled anew for a user's function, which takes seconds.
        Rule(source={"implicit", "compiled_simulator"}, agent=exclude("agent", None, "default")),
        Rule(verb="learn", setting="precision"),
        Rule(verb="simulate", transform="reach", reward={"named", "weighted"}),
        Rule(verb="simulate", transform="reach", criterion="terminal_reward"),
        Rule(verb="simulate", criterion="terminal_reward", method=exclude("method", None)),
        Rule(verb="simulate", criterion="horizon", source="model", method=exclude("method", None)),
        Rule(verb={"simulate", "compare"}, setting=exclude("setting", None)),
        Rule(interface="cli", source=exclude("source", "model")),
        Rule(interface="cli", verb="compare"),
        Rule(interface="cli", verb="simulate", persistence={None, "pickle"}),
        Rule(interface="cli", setting={"runs", "snapshots"}),
        Rule(interface="cli", policy="function"),
        Rule(interface="cli", executor="threads"),
    ]
    features = QUERY_FEATURES | ESTIMATOR_FEATURES
    matrix.unsupported += derive_rules(
        matrix,
        features
        | name_features(matrix, "verb")
        | name_features(matrix, "setting")
        | {
            support.STORED: select_levels(source="model"),
            support.IMPLICIT: select_levels(source="implicit"),
            support.SIMULATOR: select_levels(source={"simulator", "compiled_simulator"}),
            support.ENVIRONMENT: select_levels(source=environments),
            # Without a terminal reward, a horizon is asked of the log and not of `simulate`.
            "horizon": select_levels(verb="estimate", criterion=HORIZON_CRITERIA)
            + select_levels(criterion="terminal_reward")
            + select_levels(process="by_step"),
            "truth": select_levels(setting="runs"),
        },
    )
    matrix.unsupported += derive_rules(  # the estimate from the log that `simulate` recorded
        matrix,
        features
        | {
            support.LOG: ALWAYS,
            "estimate": select_levels(verb="simulate"),
            "terminal_reward": [],
        },
    )
    return matrix


MODELS = declare_models()
LOGS = declare_logs()
SIMULATIONS = declare_simulations()
