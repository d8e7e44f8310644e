telemetry:
  enabled: false
nux:
  enabled: false
# Steps log through events. Copying their output too takes helper processes, which can outlive a run.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
concurrency:
  runs:
    # The lake's locks keep runs apart, and die with them. A slot would stay taken by a run that was killed.
    max_concurrent_runs: -1
run_queue:
  dequeue_interval_seconds: 1  # By default a run waits up to five seconds to start.
# A home's copy of this file also configures resources.event_log.PooledEventLogStorage, which needs the home's path.
