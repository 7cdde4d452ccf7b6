# The chart's values. The generator adds a property to `settings` for each setting of `toolwatch serve`,
# and closes every object that lists its properties, so that a misspelt key is refused.
$schema: http://json-schema.org/draft-07/schema#
definitions:
  text: &text {type: string}
  switch: &switch {type: boolean}
  name: &name {type: string, pattern: "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"}
  positive: &positive {type: integer, minimum: 1}
  texts: &texts {type: object, additionalProperties: *text}
  objects: &objects {type: array, items: {type: object}}
  role:
    properties:
      replicas: {type: integer, minimum: 0}
      resources: {type: object}
      <<: &scheduling
        nodeSelector: *texts
        tolerations: *objects
        affinity: {type: object}
        podAnnotations: *texts
        serviceAccountName: *name
  scaling:
    properties: {maxReplicas: *positive, backlogPerReplica: *positive}
properties:
  global: {type: object} # Helm passes this to a subchart.
  image:
    properties:
      repository: *text
      tag: *text
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
      pullSecrets: {type: array, items: {properties: {name: *name}}}
  settings:
    required: [retention-mb, spool-mb]
  secrets:
    properties: {web: *name, redis: *name, database: *name, judge: *name, otlp: *name, otlpTls: *name}
  rubrics:
    properties:
      files:
        <<: *texts
        propertyNames: {pattern: '^[-\w][-.\w]*\.ya?ml$'}
      configMap: *name
  roles:
    properties:
      receive: &role {$ref: "#/definitions/role"}
      evaluate: *role
      judge: *role
      web: *role
  autoscaling:
    properties:
      enabled: *switch
      prometheusUrl: &url {type: string, pattern: '^https?://[^\s"\\]+$'}
      evaluate: &scaled {$ref: "#/definitions/scaling"}
      judge: *scaled
  redis:
    properties:
      # A user name may stand in the URL. A password may not: it would be copied into ConfigMaps and pod specs.
      url: {type: string, pattern: '^(rediss?(\+sentinel)?://([^:@/]+@)?[^@\s]+)?$'}
      ca: *text
      bundled:
        properties:
          image: *text
          maxmemoryMb: {type: integer, minimum: 0}
          appendfsync: {enum: [everysec, always]}
          cpu: {type: [string, number]}
          storage: *text
          storageClassName: *name
          <<: *scheduling
  database:
    properties:
      url: {type: string, pattern: '^(postgres(ql)?://([^:@/]+@)?[^@\s]+)?$', not: {pattern: "[?&]password="}}
      ca: *text
      bundled:
        properties:
          image: *text
          cpu: {type: [string, number]}
          memoryMb: {type: integer, minimum: 128}
          storage: *text
          storageClassName: *name
          <<: *scheduling
  ipv6: *switch
  sidecar:
    properties:
      namespaces: {type: array, items: {<<: *name, minLength: 1}, uniqueItems: true}
  monitoring:
    properties:
      toolwatchUrl: *url
      runbookUrl: {type: string, pattern: '^[^\s"\\]*$'}
      labels: *texts
      prometheusOperator: *switch
      alerts: {enum: [prometheus, grafana, none]}
      dashboards: *switch
      grafanaDatasourceUid: *text
  networkPolicy:
    properties: {enabled: *switch, otlpFrom: *objects, webFrom: *objects}
  extraEnv: *objects
  extraVolumes: *objects
  extraVolumeMounts: *objects
