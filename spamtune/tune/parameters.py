"""Every constant of the tuner, each with its meaning. Benchmarks vary these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """How far one convex fit trusts the labelled mail."""

    l2: float  # the penalty on a rule's distance from its stock score
    silence: float = 0.03  # the weight of each message once more, as if Bayes had said nothing


@dataclass(frozen=True)
class CutOffPrior:
    """Held-out mail has few errors to learn from, so it must outweigh this to move the cut-off."""

    natural_cost: float  # the `ham_cost` that the fits' own cut-off suits
    trust: float  # imaginary messages that bear that out


@dataclass(frozen=True)
class Parameters:
    # Replaying history
    cuts: tuple[float, ...] = (0.4, 0.55, 0.7, 0.85)  # shares of the mail at which rounds start
    latest_cut: float = 0.97  # the last may move up to here, to pass what the live scores saw
    most_fitted: int = 60_000  # messages; a fit to more is made on a sample

    # Weighing labels
    largest_campaign: int = 10  # near-duplicates count as this many messages at most
    surest_share: float = 0.4  # of a class: the part that the stock scores are surest of
    stretches: int = 12  # of the stock totals, in each of which misfiled mail is reckoned
    most_misfiled: float = 0.1  # any more means that the stock scores rank badly
    only_corrections: float = 0.9  # labels are a hook's if the filter missed this share of the spam
    ham_per_missed_spam: float = 12.0  # assumed for a hook's labels, which show neither volume

    # Weak labels
    label_folds: int = 5  # each message is judged by a model that saw neither it nor its copies
    label_rounds: int = 4  # of fitting that model and weighing the labels again
    only_just_flagged: float = 3.0  # points over the threshold; no weak label there is learned
    label_iterations: int = 15  # of each of those fits, which starts from the last
    label_l2: float = 0.05  # that model's penalty
    fewest_with_feature: int = 3  # messages; a rarer token or hit is left out of it
    hit_weight: float = 0.5  # of a message's rule hits in it, where its tokens have 1
    sender_weight: float = 0.5  # the same for its sender
    # The mean and spread expected of: the steepness of that model's log-odds, their offsets for
    # delivered and for flagged mail, and the log-odds of a report and of a rescue.
    calibration_prior: tuple[tuple[float, float], ...] = (
        (1, 0.5),
        (0, 2),
        (1, 1),
        (0.5, 2),
        (-1, 2),
    )
    most_sender_evidence: float = 2.5  # log-odds for ham, from a sender whom nobody reports
    sure_label: float = 0.9  # a label with this chance counts as right, and may be taught
    seconds_to_be_seen: int = 2 * 86_400  # before which a delivery's silence says nothing

    # Kinds of good mail that the labels lack
    least_kind_share: float = 0.04  # of the good mail; far below a real mailbox's share of a kind
    neighbours: int = 5  # senders of labelled mail that a message must resemble to be familiar
    familiar_quantile: float = 0.1  # resembling is being as near as all but this share of its like
    fewest_hits_to_compare: int = 20  # with fewer, the site's rules say too little of a message
    fewest_stand_ins: int = 10  # fewer unfamiliar messages are strays, not a kind
    most_stand_ins: int = 500  # for each kind
    ample_traffic: int = 2000  # scans from which the traffic shows what kinds the site gets
    ample_traffic_seconds: int = 14 * 86_400  # and the time that they must span
    stand_in_weight: float = 0.25  # of each missing kind in a fit, as a share of the good mail's
    risk_softness: float = 1.0  # log-odds over which a stand-in's loss fades in
    risk_allowance: float = 0.002  # the share of a kind by which that loss may rise

    # Generated rules
    fine_edges: tuple[float, ...] = (0.5,)  # chi-square piles up mail just either side of this
    fewest_senders: int = 5  # whose mail a sub-rule must hit
    screening: Recipe = Recipe(l2=0.5, silence=2.0)  # the fit that ranks the sub-rules
    trial_cut: float = 0.45  # a sub-rule must help on the mail before this share, and after it
    smallest_sign: float = 0.05  # points
    most_spam_signs: int = 40
    most_ham_signs: int = 40
    tally_steps: int = 5
    tally_unit: float = 0.1  # points for each unit of a tally's weights
    tally_reach: float = 0.6  # the last step is about where this share of good mail is passed

    # The convex fits
    recipes: tuple[Recipe, ...] = (Recipe(4), Recipe(0.7), Recipe(20), Recipe(0.3, silence=1))
    ham_weight: float = 4.0  # of every fit; the blend moves the cut-off to any other cost
    band_l2: float = 0.03  # the stock Bayes scores were set by hand, not fitted
    meta_l2: float = 2.5
    meta_l1: float = 1.5
    most_for_undecided_bayes: float = 0.7  # of the threshold
    # The same beside a hook's corrections. Their good mail is a thin sample, and Bayes is
    # undecided about each sender that it lacks.
    most_for_undecided_in_sample: float = 0.4

    # Blending them
    evaluations: int = 1600
    population: int = 80
    lowest_shift: float = -8.0  # of the cut-off, in log-odds
    highest_shift: float = 2.5
    shifts_tried: int = 43  # to start the search from
    error_softness: float = 0.6  # log-odds over which an error fades in, so that near misses count
    round_emphasis: float = 3.0  # an earlier round counts by its share of the mail, to this power
    trust_in_even_blend: float = 1.5  # imaginary messages, as in CutOffPrior
    prior_with_bayes: CutOffPrior = CutOffPrior(natural_cost=6, trust=15)
    # Rules alone learn slowly. Their fits stay more timid than `ham_weight` asks, and earlier
    # rounds, having had less mail, overstate the need for caution.
    prior_without_bayes: CutOffPrior = CutOffPrior(natural_cost=24, trust=40)

    # Writing them down. A tuned score hides upstream's later corrections, so it must matter.
    smallest_change: float = 0.02  # points
    smallest_effect: float = 0.01  # verdicts that a change sways, with near misses counted in part
    learning_margin: float = 0.1  # points that a spam keeps above the ham-learning level
    threshold_step: float = 0.5
    ham_costs_shown: tuple[float, ...] = (1, 3, 9, 30, 100)

    # Guards
    least_messages: int = 50  # of each class
    least_distinct: int = 20  # of each class, once near-duplicates count as one
    spam_for_each_ham: int = 5  # much spam makes a bold fit, and little ham cannot show its losses
    ample_ham: int = 200  # enough beside any amount of spam
    least_confidence: float = 0.9  # that a gain is not chance
    near_miss: float = 1.0  # points within which a verdict counts in part
    least_ranking: float = 0.75  # the area under the curve; labels drawn by lot give 0.5
    swapped_ranking: float = 0.3
    least_difference: float = 0.25  # points by which totals near the threshold must move
    near_threshold: float = 5.0  # points
    least_changed: float = 0.001  # or the share of verdicts that must change
    least_caught: int = 10  # labelled spams, to estimate how much spam the traffic holds
    traffic_margin: float = 1.5  # newly flagged traffic, over what the labels predict

    # Advice
    narrow_share: float = 0.5  # of the good mail, from one sender
    lopsided: float = 3.0  # spams for each good message
    telling_score: float = 0.1  # a rule that hits everything is worth a word from here


DEFAULTS = Parameters()
