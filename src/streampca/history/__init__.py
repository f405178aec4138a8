"""Which data a model has seen, so that none of it is counted twice.

A model keeps a record with one entry, an `InputRecord`, for each part of an array that it has taken in. An update

1. opens that record as a `working_record`, which follows files that were touched, copied or moved;
2. asks `new_data` (or `new_frames`, if each file is one time point) which parts of the inputs the record lacks. They
   know data by its values, through `recognition` for one array and `copy_search` for many, both built on `checksums`.
   `watch` says how much of a file that is still being written can be taken;
3. reads those parts and adds entries for them, with `record`, which can also open old inputs again.

A fit needs only the last step. A merge reads no new data, and asks `overlap` whether its models share any.
"""
