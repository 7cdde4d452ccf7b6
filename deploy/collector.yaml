# Merge this into the configuration of an OpenTelemetry Collector, 0.144 or newer, that has an `otlp` receiver.
exporters:
  otlp_http/toolwatch:
    endpoint: http://toolwatch-receive.toolwatch.svc:4318
    # With the chart's secrets.otlp:
    # headers: {Authorization: "Bearer ${env:OTLP_TOKEN}"}
    retry_on_failure:
      # After an outage, a batch that still waits must come within --settle (10 s), or its run closes without it.
      # The Collector draws each wait from half to 1.5 times its interval.
      initial_interval: 1s
      max_interval: 3s
      max_elapsed_time: 15m # The longest outage of Toolwatch or its Redis to ride out, if the queue lasts.
    # In bytes, because model spans are large and vary widely, and an oversized request is not retried.
    sending_queue:
      sizer: bytes
      queue_size: 268435456 # 256 MiB of the Collector's memory, for each of the two pipelines.
      batch:
        sizer: bytes
        min_size: 1048576
        max_size: 16777216
        flush_timeout: 1s # Well under --settle, or a run may close before its last spans come.

service:
  pipelines:
    # Do not sample or filter here. Drift needs every run, and other spans link an agent's spans together.
    traces/toolwatch:
      receivers: [otlp]
      exporters: [otlp_http/toolwatch]
    # Some instrumentations send messages as log records.
    logs/toolwatch:
      receivers: [otlp]
      exporters: [otlp_http/toolwatch]
