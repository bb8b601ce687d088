"""Operations: calls whose effects are recorded, so that none is silently repeated. Start with `machine`.

the rules, without I/O    machine, with its events, record and endings
the store                 operation, layout
running one round         engine, run_options, admission, round, halting, timeouts, interpreting, responding,
                          replies, errors
inside a handler          steps, answers, links, waits, signals, identity, tool_errors
carrying out a step       declarations, performing, uncommitted, undoing; after it: cleanup
checking a replay         replay, fingerprints, sites; after a No: declines, activity
without the client        worker, due, scheduling, kept_calls, tasks, queueing
operators                 operators, descriptions; what the webhook is told: notices
"""
