{{/* Checks a pipeline's values, and adds to them: name, fullname, hosts, volume, standby and mebibytes. */}}
{{- define "rowtide.resolve" }}
  {{- $at := printf "pipelines.%s" .key }}
  {{- $file := fromYaml (.config | default "") }}
  {{- if $file.Error }}
    {{- fail (printf "%s.config is not valid YAML: %v" $at $file.Error) }}
  {{- else if not (and $file.source $file.sink) }}
    {{- fail (printf "%s.config needs a source and a sink" $at) }}
  {{- end }}

  {{- range $key := list "source" "sink" "state" }}
    {{- $url := regexReplaceAll `\$\{\w+\}` (get $file $key | toString | trim) "" }}
    {{- if regexMatch `://[^/:@]*:[^@]+@|[?&](ssl)?password=[^&]` $url }}
      {{- fail (printf "%s.config has a password in %s, and goes to a ConfigMap: write ${NAME} there, and add NAME to secrets" $at $key) }}
    {{- end }}
  {{- end }}

  {{- $variables := concat (keys .env) (keys .secrets) }}
  {{- range $name := $variables }}
    {{- if and (hasPrefix "ROWTIDE_" $name) (ne $name "ROWTIDE_PPROF") }}
      {{- fail (printf "%s sets %s, which would beat config or the chart: choose another name, and write ${NAME} in config" $at $name) }}
    {{- else if and (hasKey $.env $name) (hasKey $.secrets $name) }}
      {{- fail (printf "%s has %s in both env and secrets" $at $name) }}
    {{- end }}
  {{- end }}
  {{- range regexFindAll `\$\{\w+\}` (toJson $file | replace "$${" "") -1 }}
    {{- if not (has (trimAll "${}" .) $variables) }}
      {{- fail (printf "%s.config uses %s, which is in neither secrets nor env" $at .) }}
    {{- end }}
  {{- end }}

  {{- $_ := set . "volume" (not (hasKey $file "state")) }}
  {{- if not (or .volume (regexMatch `^(postgres(ql)?://|\$\{\w+\}\s*$)` (toString $file.state))) }}
    {{- fail (printf "%s.config has a state that is not a postgres:// URL: remove it, and the state is kept on a volume" $at) }}
  {{- else if and .volume .standby }}
    {{- fail (printf "%s.standby needs a postgres:// URL as the state in config, since a folder allows one process" $at) }}
  {{- end }}
  {{- $_ = set . "standby" (dig "standby" (not .volume) .) }}

  {{- /* rowtide's own default, the source's database, is often the same for two servers. */}}
  {{- $_ = set . "name" (dig "name" .key $file) }}
  {{- if or (not (kindIs "string" .name)) (contains "$" (toString .name)) }}
    {{- fail (printf "%s.config must give its name in quotes, and without a variable" $at) }}
  {{- end }}
  {{- $_ = set . "fullname" (printf "%s-%s" .root.Release.Name .key) }}
  {{- if not (regexMatch `^[a-z][a-z0-9-]{0,62}$` .fullname) }}
    {{- fail (printf "%s needs a Service named %s, but that takes a letter first, no dot, and at most 63 characters" $at .fullname) }}
  {{- end }}
  {{- $host := printf "%s.%s" .fullname .root.Release.Namespace }}
  {{- $_ = set . "hosts" (list .fullname $host (print $host ".svc") (print $host ".svc." .root.Values.clusterDomain)) }}

  {{- $_ = set . "mebibytes" (mul (trimAll "MGi" .memory | atoi) (hasSuffix "Gi" .memory | ternary 1024 1)) }}
  {{- if lt .mebibytes 64 }}
    {{- fail (printf "%s.memory must be at least 64Mi" $at) }}
  {{- end }}
{{- end }}
