# Temporal's dynamic configuration. Perdure is correct without it, but each step takes longer.

# Hands a workflow's next step straight to the worker that asked for it.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 2000

# Lets timers and retries under a second fire on time.
history.timerProcessorMaxTimeShift:
  - value: 50ms
history.timerProcessorMaxPollRPS:
  - value: 2000
