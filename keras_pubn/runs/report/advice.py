"""A title for each warning that a report can show, and what to do about those of a training.

A warning's own message says what was found where. docs/warnings.md repeats these tables, and also
has the warnings that no report shows, such as those of `pubn predict`.
"""

from typing import NamedTuple

TITLES = {
    "label_leak": "A column may give the labels away",
    "few_positives": "Few labeled positives",
    "few_words": "A few words set the positives apart",
    "negatives_like_positives": "The negatives look like the positives",
    "conflicting_labels": "Equal rows have opposite labels",
    "labels_in_one_period": "The labels come from one stretch of time",
    "repeated_rows": "Many rows are copies or related",
    "rows_in_two_files": "Labeled rows are also in the unlabeled file",
    "prior_contradicted": "The data contradicts the class prior",
    "prior_upper_bound": "The number of positives is uncertain",
    "rho_too_high": "The given ρ is too high",
    "no_signal": "The ranking is no better than random",
    "one_class": "Every row gets the same prediction",
    "threshold_unreachable": "No threshold meets the target",
    "time_unused": "Quality was not measured on the latest rows",
    "failed_trials": "Some trials of the search failed",
    "unreadable_cells": "Some cells could not be read, and count as missing",
    "infinite_cells": "Infinite numbers count as their column's most extreme value",
    "other_unit": "Some cells have another unit or time zone",
    "mixed_notation": "Some cells can be read in two ways",
    "list_length": "Some lists have another length",
    "total_row": "A row of a DataFrame holds totals or units",
    "time_missing": "Some rows have no time",
    "positives_biased": "The labeled positives were no random sample",
    "estimate_exceeded": "You found more positives than the run expected",
    "audit_unfinished": "The audit is unfinished",
    "rows_skipped": "Skipped rows keep you from stopping",
    "answers_as_labels": "Answers stand in for labels",
    "rows_added": "Added rows keep you from stopping",
    "rows_dropped": "Unread rows left the review",
    "decisions_clash": "Rows were decided both ways",
    "review_continued": "The review goes on in a later run",
    "source_changed": "The data has changed",
}
ACTIONS = {
    "label_leak": "Trust no result yet. If labeling changed the column, drop it with --ignore.",
    "few_positives": "Use the ranking, and plan with both ends of each interval.",
    "few_words": "If you found the positives by searching for those words, count with an audit.",
    "negatives_like_positives": "Look for wrong labels, or add columns that tell the two apart.",
    "conflicting_labels": "If a label is wrong, correct it and train again.",
    "labels_in_one_period": "Label some random rows from the other periods, and train again.",
    "repeated_rows": "If a column says which rows belong together, name it with --group.",
    "rows_in_two_files": "Train again without --sampling separate, so that each row counts once.",
    "prior_contradicted": "Do not quote the counts. Leave out --prior, or count with an audit.",
    "prior_upper_bound": "The ranking still holds. Answer rows with pubn next, or give --prior.",
    "rho_too_high": "Train again without --rho.",
    "no_signal": "Do not use it. Add columns that bear on the label, or label more positives.",
    "one_class": "Go by the ranking, or train with --threshold f1.",
    "threshold_unreachable": "Lower the target, or label more rows and train again.",
    "time_unused": "Label more positives, both early and late ones, and train again.",
    "failed_trials": "See trials.csv, and narrow the search space.",
    "unreadable_cells": "If they are many or matter, correct them and run again.",
    "infinite_cells": "If they come from a division by zero, leave them empty and run again.",
    "other_unit": "Convert them to the unit or zone of the column's other cells, and run again.",
    "mixed_notation": "If the example in the message was misread, write the whole column one way.",
    "list_length": "Give all lists in that column the same length.",
    "total_row": "Drop that row and its label, and fit again.",
    "time_missing": "If they are recent, fill in their times and train again.",
    "positives_biased": "Go by the audit's figures, and train again with pubn train --from RUN.",
}


class Advice(NamedTuple):
    title: str
    action: str  # empty where the warning's message says what to do


def about(code: str) -> Advice:
    """Return the advice for a warning's code. An unknown code is its own title."""
    return Advice(TITLES.get(code, code.replace("_", " ").capitalize()), ACTIONS.get(code, ""))
