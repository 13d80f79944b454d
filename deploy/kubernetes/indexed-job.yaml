# Four pods, each with its part of a glob. The claim weir-data holds load.yaml and its files, and the pods' state.
apiVersion: batch/v1
kind: Job
metadata:
  name: weir-load
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, fsGroup: 65532}
      containers:
        - name: weir
          # Put your registry before the name, unless the nodes have the image.
          image: weir:0.1.0
          imagePullPolicy: IfNotPresent
          args: [run, /data/load.yaml, --shard, $(PART)/4, --state, /data/state/$(PART)]
          env:
            - name: PART
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          envFrom:
            - secretRef: {name: weir}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: weir-data}}
