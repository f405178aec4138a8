"""Speed, memory and accuracy of streampca beside its peers. Run `python -m benchmarks --help`.

A suite is a list of cases, a case is a table, and each row of it is one contender, run in a fresh process.
Libraries other than NumPy are imported where they are used, so that no contender is charged for another's memory.
"""
