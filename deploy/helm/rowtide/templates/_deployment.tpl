{{- define "rowtide.deployment" -}}
{{- $values := .root.Values -}}
apiVersion: apps/v1
kind: Deployment
{{ include "rowtide.metadata" . }}
spec:
  replicas: {{ ternary 2 1 .standby }}
  {{- if .volume }}
  strategy: {type: Recreate}
  {{- else }}
  strategy:
    type: RollingUpdate
    # No surge, since a third pod would need a third node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # A pod that fails soon after its start ends the roll before it reaches the other.
  minReadySeconds: 20
  {{- end }}
  selector:
    matchLabels: {{- include "rowtide.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rowtide.selector" . | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (sha256sum .config)) .podAnnotations | toJson }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
      securityContext: {{ merge $pod ($values.podSecurityContext | default dict) | toJson }}
      {{- with $values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "nodeSelector" "tolerations" "priorityClassName" }}
        {{- with get $ $key }}
      {{ $key }}: {{ toJson . }}
        {{- end }}
      {{- end }}
      {{- if .standby }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: {{ quote .topologyKey }}
              labelSelector:
                matchLabels: {{- include "rowtide.selector" . | nindent 18 }}
      {{- end }}
      containers:
        - name: rowtide
          image: {{ quote $values.image }}
          imagePullPolicy: {{ $values.imagePullPolicy }}
          args: [{{ ternary "console" "run" .maintenance }}]
          # Not flags, so that a command under `kubectl exec` finds the same pipeline.
          env:
            - {name: ROWTIDE_CONFIG, value: /etc/rowtide/rowtide.yaml}
            - {name: ROWTIDE_NAME, value: {{ toJson .name }}}
            {{- if .volume }}
            - {name: ROWTIDE_STATE, value: /var/lib/rowtide/state}
            {{- end }}
            - {name: ROWTIDE_MEMORY, value: {{ .mebibytes }}MiB}
            - {name: ROWTIDE_LISTEN, value: ":8484"}
            - {name: ROWTIDE_ALLOW_HOST, value: {{ concat .hosts $values.console.allowHosts | join "," | quote }}}
            - {name: ROWTIDE_TOKEN, valueFrom: {secretKeyRef: {{ toJson $values.console.token }}}}
            {{- range $name, $reference := .secrets }}
            - {name: {{ quote $name }}, valueFrom: {secretKeyRef: {{ toJson $reference }}}}
            {{- end }}
            {{- /* Kubernetes would expand $(NAME), and reads $$ as $. */}}
            {{- range $name, $text := .env }}
            - {name: {{ quote $name }}, value: {{ replace "$" "$$" $text | toJson }}}
            {{- end }}
          ports:
            - {name: console, containerPort: 8484}
          livenessProbe:
            httpGet: {path: /healthz, port: console}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: console}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: {{ quote .cpu }}, memory: {{ .mebibytes }}Mi}
            # The budget is a target, and commands under `kubectl exec` count too.
            limits: {memory: {{ div (mul .mebibytes 3) 2 }}Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/rowtide, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .volume }}
            - {name: state, mountPath: /var/lib/rowtide}
            {{- end }}
            {{- range $i, $secret := .secretFiles }}
            - {name: secret-{{ $i }}, mountPath: /secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ quote .fullname }}}}
        - {name: tmp, emptyDir: {}}
        {{- if .volume }}
        - {name: state, persistentVolumeClaim: {claimName: {{ quote .fullname }}}}
        {{- end }}
        {{- range $i, $secret := .secretFiles }}
        # 288 is 0440, which fsGroup can read.
        - {name: secret-{{ $i }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}}
        {{- end }}
{{- end }}
