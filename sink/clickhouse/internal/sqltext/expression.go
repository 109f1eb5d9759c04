package sqltext

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// token is the whole grammar. It has no semicolon, backslash, brace, heredoc or comment, and an operator is one
// token, so the server cannot split the rebuilt text differently.
var token = regexp.MustCompile(`^(?:[\pL_][\pL\pN_]*|\d+(?:\.\d+)?|'(?:[^'\\]|'')*'|"(?:[^"\\]|"")+"|` +
	"`(?:[^`\\\\]|``)+`" + `|<=|>=|<>|!=|==|\|\||[-+*/%<>=(),])`)

var keywords = strings.Fields("AND OR NOT IS NULL TRUE FALSE CASE WHEN THEN ELSE END INTERVAL")

// Expression rebuilds text, token by token, as one parenthesized expression, and returns the columns that it uses.
// Texts that differ only in spacing or in how names are quoted give the same result.
func Expression(text string, isColumn func(string) bool) (sql string, columns []string, err error) {
	tokens, err := split(text)
	if err != nil {
		return "", nil, err
	}
	for i, tok := range tokens {
		name, quoted := identifier(tok)
		upper := strings.ToUpper(name)
		call := !quoted && i+1 < len(tokens) && tokens[i+1] == "("
		switch {
		case name == "":
		case call && (upper == "SELECT" || upper == "WITH" || upper == "FROM"):
			return "", nil, errors.New("it holds a subquery")
		case call:
		case !quoted && i >= 2 && strings.EqualFold(tokens[i-2], "INTERVAL"): // a unit, even if a column has its name
		case isColumn(name):
			tokens[i] = Name(name)
			columns = append(columns, name)
		case quoted || !slices.Contains(keywords, upper):
			return "", nil, fmt.Errorf("there is no column %q", name)
		}
	}
	return "(" + strings.Join(tokens, " ") + ")", columns, nil
}

func split(text string) (tokens []string, err error) {
	depth := 0
	for text = strings.TrimSpace(text); text != "" && depth >= 0; {
		tok := token.FindString(text)
		if tok == "" || slices.Contains([]string{"--", "/*", "//"}, text[:min(2, len(text))]) {
			return nil, fmt.Errorf("%.10q is not part of a single expression", text)
		}
		switch tok {
		case "(":
			depth++
		case ")":
			depth--
		}
		tokens, text = append(tokens, tok), strings.TrimSpace(text[len(tok):])
	}
	if depth != 0 {
		return nil, errors.New("its parentheses do not match")
	}
	if len(tokens) == 0 {
		return nil, errors.New("it is blank")
	}
	return tokens, nil
}

// identifier returns the name that a token spells, or "" if it is a literal or an operator.
func identifier(tok string) (name string, quoted bool) {
	switch c := tok[0]; {
	case c == '`' || c == '"':
		return strings.ReplaceAll(tok[1:len(tok)-1], tok[:1]+tok[:1], tok[:1]), true
	case c >= 'A' && c != '|':
		return tok, false
	}
	return "", false
}
