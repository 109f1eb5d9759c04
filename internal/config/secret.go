package config

import (
	"cmp"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

var secretStart = regexp.MustCompile(`(?is)(://|password\s*=).*|:\S*@.*`)

// Redact cuts text short where a password might begin. It is for echoing what the user typed in the wrong place.
func Redact(text string) string { return secretStart.ReplaceAllString(text, "$1…") }

func quote(typed string) string {
	const most = 100
	runes := []rune(Redact(typed))
	if len(runes) > most {
		runes = append(runes[:most], '…')
	}
	return strconv.Quote(string(runes))
}

const oneHost = `(?:[\w.-]+|\[[[:xdigit:]:.]+\])(?::\d+)?`

// hostList finds several hosts in a URL, which url.Parse takes only in some forms.
var hostList = regexp.MustCompile(`^[^/]*//(?:[^/?#]*@)?(` + oneHost + `(?:,` + oneHost + `)+)(?:[/?]|$)`)

// label is a URL without its password and parameters. Of one that is in doubt, only the scheme is left.
func label(raw string) string {
	var hosts string
	if at := hostList.FindStringSubmatchIndex(raw); at != nil {
		hosts, raw = raw[at[2]:at[3]], raw[:at[2]]+"hosts"+raw[at[3]:]
	}
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return scheme(raw) + "://…"
	}
	shown := url.URL{Scheme: u.Scheme, Host: cmp.Or(hosts, u.Host), Path: u.Path}
	if name := u.User.Username(); name != "" {
		shown.User = url.User(name)
	}
	return shown.String()
}

var schemePrefix = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

// scheme returns a URL's scheme, or "".
func scheme(raw string) string {
	if match := schemePrefix.FindStringSubmatch(raw); match != nil {
		return match[1]
	}
	return ""
}
