# The configuration of every Hazelcast 5.7 member that serves gridctx.
# Use it unchanged (-Dhazelcast.config=FILE) and give the rest as Hazelcast's own overrides:
#
#   HZ_CLUSTERNAME=prod
#   HZ_NETWORK_JOIN_TCPIP_MEMBERS=grid-1:5701,grid-2:5701,grid-3:5701
#   HZ_NETWORK_PORT_PORT=5701
#
# Hazelcast Community has no authentication or TLS: keep the members on a private network.
hazelcast:
  cluster-name: gridctx

  map:
    gridctx.heads*:
      in-memory-format: BINARY # compare-and-set compares the stored bytes
      backup-count: 2
      async-backup-count: 0
      read-backup-data: false # a backup can be behind its owner
      # Keep this equal to gridctx's idle_after: any other value works, but costs each turn a round trip.
      # gridctx takes the expiry off a head that holds commits which the archive lacks.
      time-to-live-seconds: 300
      max-idle-seconds: 0
      eviction:
        eviction-policy: LRU
        # This counts the map's own entries. The free heap would count garbage as used, and evict for nothing.
        max-size-policy: USED_HEAP_PERCENTAGE
        size: 40

    # Copies of what the archive holds: losing one costs a read.
    gridctx.blocks*:
      in-memory-format: BINARY
      backup-count: 0
      time-to-live-seconds: 600
      eviction:
        eviction-policy: LRU
        max-size-policy: USED_HEAP_PERCENTAGE
        size: 25
      merge-policy:
        class-name: DiscardMergePolicy

  network:
    port:
      port: 5701
      auto-increment: false # a taken port is an error, not a member at another address
    join:
      auto-detection:
        enabled: false # it would probe the metadata services of several clouds
      multicast:
        enabled: false
      tcp-ip:
        enabled: true
    # Only GET /hazelcast/health and /hazelcast/health/ready, for probes.
    rest-api:
      enabled: true
      endpoint-groups:
        HEALTH_CHECK:
          enabled: true
        CLUSTER_READ:
          enabled: false

  jet:
    enabled: false # unused, and it lets clients run code on members

  properties:
    hazelcast.phone.home.enabled: false
    # A silent member stalls every write that it owns or backs up: for 60 s by default.
    hazelcast.heartbeat.interval.seconds: 1
    hazelcast.max.no.heartbeat.seconds: 5
    # Both sides of a split brain take writes until they merge: for up to 300 s by default.
    hazelcast.merge.first.run.delay.seconds: 3
    hazelcast.merge.next.run.delay.seconds: 3
    # On SIGTERM, hand partitions over before leaving.
    hazelcast.shutdownhook.policy: GRACEFUL
    # By default a write that its backups never confirmed is reported as a success.
    hazelcast.operation.fail.on.indeterminate.state: true
