# An agent that finds its memory at /mnt/shared/memory. Needs Kubernetes 1.29 or newer, and:
#   kubectl create secret generic agent-memory --from-file=credential=./key
# docs/deployment.md explains the choices.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-memory-state # one for each pod
spec:
  accessModes: [ReadWriteOnce]
  resources:
    # Raise it if your storage class has a larger minimum.
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  automountServiceAccountToken: false
  # So that the mount can tell the agent's processes apart, and none loses another's update.
  shareProcessNamespace: true
  # For the agent to end, and then for the mount's pending writes.
  terminationGracePeriodSeconds: 60
  securityContext:
    runAsNonRoot: true
    # Lets the sidecar read the secret, which the agent doesn't mount.
    fsGroup: 10001
    # Or each start would open the recovery copies to that group.
    fsGroupChangePolicy: OnRootMismatch

  initContainers:
    - name: memory
      image: agent-memory-fuse:latest # built from the Dockerfile, and pushed to your registry
      # A sidecar: it starts before the agent, and stops after it.
      restartPolicy: Always
      # The mountpoint is a folder in the volume, since a dead mount on the volume itself would keep
      # this container from starting again. After a restart the folder is already there.
      command: [tini, -s, --, sh, -c]
      args: ['mkdir "$MOUNTPOINT" 2>/dev/null; exec agent-memory-fuse mount "$MOUNTPOINT"']
      env:
        - {name: MOUNTPOINT, value: /mnt/shared/memory}
        - {name: AGENT_MEMORY_ENDPOINT, value: "https://demo.cn-hangzhou.ots.aliyuncs.com"}
        - {name: AGENT_MEMORY_INSTANCE, value: demo}
        - {name: AGENT_MEMORY_STORE, value: agent_files}
        - {name: AGENT_MEMORY_SCOPE, value: "app#tenant#agent#run"}
        - {name: AGENT_MEMORY_CREDENTIAL_FILE, value: /secret/credential}
        - {name: AGENT_MEMORY_ALLOW_OTHER, value: "true"}
      securityContext:
        # Kubernetes allows Bidirectional propagation to no other kind of container. The mount's
        # process still holds no capability: only the setuid fusermount3 gains them.
        privileged: true
        runAsUser: 10001
        runAsGroup: 10001
        readOnlyRootFilesystem: true
      # No liveness probe: `status` also fails in an outage, which a restart doesn't cure.
      startupProbe:
        exec:
          command: [agent-memory-fuse, status, --mountpoint, /mnt/shared/memory]
        periodSeconds: 2
        timeoutSeconds: 20
        failureThreshold: 60
      resources:
        requests: {cpu: 50m, memory: 128Mi}
      volumeMounts:
        - {name: shared, mountPath: /mnt/shared, mountPropagation: Bidirectional}
        - {name: state, mountPath: /state}
        # Not by subPath, which would miss the secret's updates.
        - {name: credential, mountPath: /secret, readOnly: true}

  containers:
    - name: agent
      image: agent-memory-fuse:latest # your agent's image and command go here
      command: [tini, -s, --, sh, -c, "date >> /mnt/shared/memory/starts.md && exec sleep infinity"]
      securityContext:
        # Not the sidecar's user, who may rotate the credential and use the control commands.
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        # So that it sees the new mount after the sidecar restarts.
        - {name: shared, mountPath: /mnt/shared, mountPropagation: HostToContainer}

  volumes:
    - {name: shared, emptyDir: {}}
    # Holds the text of failed saves, which must outlive the pod.
    - {name: state, persistentVolumeClaim: {claimName: agent-memory-state}}
    - {name: credential, secret: {secretName: agent-memory, defaultMode: 0440}}
