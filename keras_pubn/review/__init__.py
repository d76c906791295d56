"""A review: people check the likeliest rows, the ranking learns, and a test says when to stop.

This is pool-based active learning, as in technology-assisted screening. It needs no TensorFlow.
Start reading at `session`, through which the commands, the page and `api.Review` all work.

What is stored: `store` holds the rows (`corpus`, `cells`) and an append-only log (`events`).
    `starting` fills it from the user's files (`collecting`), and `retraining` links it to training.
    `matching`, `handover` and `merging` keep decisions with their rows when the data changes or the
    review moves. `upgrade` alone knows the earlier formats.
What is computed: `history` gives each row's state from the log. `ranking` orders the rows by their
    `features` and `terms`, and `asking` picks the next. `audit` and `stop` feed `status`.
What people see: `exporting` writes sheets, and `answering` records them (`sheets`, `sheet_log`).
    `web` is the page. `messages` and `report` put the status into words.

Terms:
    row: a position in the corpus. It changes when rows are added.
    ID: the name by which users know a row. It may change with their data.
    key: the number by which events name an unlabeled row. It never changes.
    label: POSITIVE, NEGATIVE or UNLABELED, as the row came with the data.
    decision: "positive", "negative" or "skip", from a reviewer.
    answer: a decision other than a skip, coded as a label. `known` holds labels and answers.
    copies: rows with equal content. They are asked about once, and share a decision.
    near copies: rows that are only similar. Each needs its own decision.
    round: the rows that were asked about together.
    sheet: a table of rows with a column `decision`, in a file or a data frame.
    audit: a stratified random sample of the undecided rows, to count the positives left.
    probe: a row drawn at random within a round, to narrow a trained model's count.
"""
