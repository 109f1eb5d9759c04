{{/* The small objects of a pipeline that rowtide.resolve has seen. */}}

{{- define "rowtide.selector" -}}
app.kubernetes.io/name: rowtide
app.kubernetes.io/instance: {{ quote .root.Release.Name }}
app.kubernetes.io/component: {{ quote .key }}
{{- end }}

{{- define "rowtide.metadata" -}}
metadata:
  name: {{ quote .fullname }}
  namespace: {{ quote .root.Release.Namespace }}
  labels:
    {{- include "rowtide.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ quote .root.Release.Service }}
{{- end }}

{{- define "rowtide.configMap" -}}
apiVersion: v1
kind: ConfigMap
{{ include "rowtide.metadata" . }}
data:
  rowtide.yaml: {{ toJson .config }}
{{- end }}

{{- define "rowtide.service" -}}
apiVersion: v1
kind: Service
{{ include "rowtide.metadata" . }}
spec:
  selector: {{- include "rowtide.selector" . | nindent 4 }}
  ports:
    - {name: console, port: 8484, targetPort: console}
{{- end }}

{{- define "rowtide.claim" -}}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "rowtide.metadata" . }}
  annotations:
    # Losing the state takes a reload of every table.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .storage.size }}}
{{- end }}

{{- define "rowtide.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "rowtide.metadata" . }}
spec:
  maxUnavailable: 1
  # A broken pipeline must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "rowtide.selector" . | nindent 6 }}
{{- end }}

{{/* The one target is the Service. A PodMonitor or a ServiceMonitor would scrape the standby too, which reads the same state. */}}
{{- define "rowtide.scrapeConfig" -}}
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
{{ include "rowtide.metadata" . }}
  {{- with .root.Values.scrape.labels }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  staticConfigs:
    - targets: [{{ print (last .hosts) ":8484" | quote }}]
      labels: {job: rowtide, namespace: {{ quote .root.Release.Namespace }}}
  authorization:
    credentials: {{ toJson .root.Values.console.token }}
{{- end }}
