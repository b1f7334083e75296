"""From a user's input to a model. `stages` has the steps, which `polylogit.api.trainer` runs in order.

- `train_options` declares the options, and `job` and `roles` apply them to the input's columns.
- `column_stats` summarises the columns. From that, `classes` chooses the classes, and `column_kinds`,
  `column_choice` and `short_texts` choose how each column becomes features.
- `duplicates` and `deduplication` find rows that were copied, which must share a fold.
- `chunker` makes the solver's chunks. `terms` chooses and fits curves and pairs, and `bands` gives the
  curves' standard errors.
- `held_out`, `latest`, `input_profile` and `fit_metadata` gather what the model file records.
- `data_warnings` and `fit_warnings` warn the user.
"""
