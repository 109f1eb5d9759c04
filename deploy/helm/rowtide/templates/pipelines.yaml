{{- /* Every object of every pipeline. Text from the values is only ever quoted, never run through tpl. */}}
{{- $_ := required "image is required: build the Dockerfile, push it, and give its name with its tag" .Values.image }}
{{- $_ = required "console.token.name is required: name a Secret that holds a token of 16 characters or more" .Values.console.token.name }}
{{- if not .Values.pipelines }}
  {{- fail "pipelines is empty: give at least one, as deploy/helm/example.yaml does" }}
{{- end }}

{{- $keys := dict }}
{{- range $key, $given := .Values.pipelines }}
  {{- $p := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $given) (dict "key" $key) }}
  {{- $_ = set $p "root" $ }}
  {{- include "rowtide.resolve" $p }}
  {{- with get $keys $p.name }}
    {{- fail (printf "pipelines.%s and pipelines.%s are both named %q, so they could share a state or a slot: rename one" . $key $p.name) }}
  {{- end }}
  {{- $_ = set $keys $p.name $key }}
---
{{ include "rowtide.configMap" $p }}
---
{{ include "rowtide.deployment" $p }}
---
{{ include "rowtide.service" $p }}
  {{- if $p.volume }}
---
{{ include "rowtide.claim" $p }}
  {{- end }}
  {{- if $p.standby }}
---
{{ include "rowtide.disruptionBudget" $p }}
  {{- end }}
  {{- if $.Values.scrape.enabled }}
---
{{ include "rowtide.scrapeConfig" $p }}
  {{- end }}
{{- end }}
