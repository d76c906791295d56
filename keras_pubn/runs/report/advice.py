"""What each warning means for the user, and what to do. docs/warnings.md has the same table."""

from typing import NamedTuple


class Advice(NamedTuple):
    title: str
    action: str


_ABOUT_LABELS = {
    "label_leak": Advice(
        "A column may give the labels away",
        "Trust neither the list nor the estimates yet. Unless the column was like that before any "
        "row was labeled, leave it out with --ignore and train again.",
    ),
    "few_positives": Advice(
        "Few labeled positives",
        "Use the list, and plan with the ends of the intervals. An audit narrows them.",
    ),
    "few_words": Advice(
        "A few words set the positives apart",
        "If those words define a positive, nothing is wrong. If you only searched for them, count "
        "with an audit, and train again with its answers.",
    ),
    "negatives_like_positives": Advice(
        "The negatives look like the positives",
        "Look over some labeled rows for wrong labels. If they are right, add columns that tell "
        "the two apart.",
    ),
    "conflicting_labels": Advice(
        "Equal rows have opposite labels", "If a label is wrong, correct it and train again."
    ),
    "labels_in_one_period": Advice(
        "The labels come from one stretch of time",
        "Label some randomly chosen rows from the other periods, and train again.",
    ),
    "repeated_rows": Advice(
        "Many rows are copies",
        "The estimates allow for the copies that were found. If a column says which rows belong "
        "together, train again with --group.",
    ),
    "rows_in_two_files": Advice(
        "Labeled rows are also in the unlabeled file",
        "Train again without --sampling separate, so that each row counts once.",
    ),
}
_ABOUT_THE_MODEL = {
    "prior_contradicted": Advice(
        "The data contradicts the share of positives",
        "Do not quote the counts. Train again without --prior, or count with an audit.",
    ),
    "prior_upper_bound": Advice(
        "The number of positives is uncertain",
        "The order of the list still serves. Answer some rows with pubn next RUN, which narrows "
        "the count, or give --prior if you know the share of positives among all rows.",
    ),
    "rho_too_high": Advice("The given ρ is too high", "Train again without --rho."),
    "no_signal": Advice(
        "The list is no better than chance",
        "Do not use it. Add columns that bear on the label, or label more positives.",
    ),
    "one_class": Advice(
        "Every row gets the same prediction",
        "Go by the order of the list and not by the flags, or train with --threshold f1.",
    ),
    "threshold_unreachable": Advice(
        "No threshold meets the target", "Lower the target, or label more rows and train again."
    ),
    "time_unused": Advice(
        "Quality was not measured on the latest rows",
        "Label more positives, both early and late ones, and train again.",
    ),
    "failed_trials": Advice(
        "Some trials of the search failed",
        "The model is the best of the others. See trials.csv, and narrow the search space.",
    ),
}
_ABOUT_FILES = {
    "unreadable_cells": Advice(
        "Some cells could not be read",
        "They count as blank. If they are many or matter, correct them and run again.",
    ),
    "infinite_cells": Advice(
        "Some numbers are infinite",
        "They count as the column's most extreme value. If they come from a division by zero, "
        "leave them empty and run again.",
    ),
    "other_unit": Advice(
        "Some cells have another unit or time zone",
        "Convert them to the unit or zone of the column's other cells, and run again.",
    ),
    "mixed_notation": Advice(
        "Some cells can be read in two ways",
        "Check the example in the message. If it was misread, write the whole column one way.",
    ),
    "own_notation": Advice(
        "Dates are read in the training file's order",
        "If this file writes them another way, say so with --date-order.",
    ),
    "list_length": Advice(
        "Some lists have another length", "Give all lists in that column the same length."
    ),
    "total_row": Advice(
        "A row of a DataFrame holds totals or units", "Drop that row and its label, and fit again."
    ),
    "time_missing": Advice(
        "Some rows have no time", "If they are recent, fill in their times and train again."
    ),
}
_ABOUT_NEW_ROWS = {
    "drift_range": Advice(
        "A column's range has moved",
        "Convert it to the unit of the training data. If the change is real, train on recent rows.",
    ),
    "drift_gaps": Advice(
        "A column is blank far more or less often",
        "Check the export that made the file. If the column is gone for good, train again with "
        "--ignore.",
    ),
    "drift_levels": Advice(
        "A column holds other values",
        "Spell them as in the training data. If they are really new, train on recent rows.",
    ),
    "drift_words": Advice(
        "The texts use other words",
        "Check their language and --encoding. If the topics are new, train on recent rows.",
    ),
    "flagged_share": Advice(
        "Far more or fewer rows are flagged than expected",
        "If you picked these rows to be unusual, nothing is wrong. Otherwise compare a few with "
        "the training data, and do not apply the run's estimates to them.",
    ),
}
_ABOUT_REVIEWS = {
    "positives_biased": Advice(
        "The first positives were no fair sample",
        "Go by the audit's figures, and train again with pubn train --from RUN.",
    ),
    "estimate_exceeded": Advice(
        "You found more positives than the run expected",
        "Keep going, and count what is left with an audit.",
    ),
    "audit_unfinished": Advice(
        "The audit is unfinished", "Decide its other rows, and hand the sheet in again."
    ),
    "rows_skipped": Advice(
        "Skipped rows keep you from stopping", "Decide them: each counts as a missed positive."
    ),
    "answers_as_labels": Advice(
        "Answers stand in for labels",
        "Use the ranking, and do not quote the estimates. Count with an audit.",
    ),
    "rows_added": Advice("Added rows keep you from stopping", "Decide them. They are asked next."),
    "rows_dropped": Advice(
        "Unread rows left the review", "To keep them, put them back in the data and train again."
    ),
    "decisions_clash": Advice(
        "Rows were decided both ways", "Decide them again, on the page or with pubn next RUN."
    ),
    "rows_only_in_copy": Advice(
        "A copy of the review has other rows", "Add their file, and hand the copy in again."
    ),
    "review_continued": Advice("The review goes on in a later run", "Go on there."),
    "source_changed": Advice(
        "The data has changed", "Put it back. If it has only gained rows, use pubn add RUN FILE."
    ),
}

SECTIONS = {
    "Labels and rows": _ABOUT_LABELS,
    "The model and its estimates": _ABOUT_THE_MODEL,
    "Reading a file": _ABOUT_FILES,
    "Scoring new rows": _ABOUT_NEW_ROWS,
    "A review": _ABOUT_REVIEWS,
}
ADVICE = {code: advice for section in SECTIONS.values() for code, advice in section.items()}


def about(code: str) -> Advice:
    return ADVICE.get(code, Advice(code.replace("_", " ").capitalize(), ""))
