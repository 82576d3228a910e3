package cli

import "errors"

// identifier is a flag's id or name. An empty one, as from a shell's unset variable, must not read as a flag that was left out.
type identifier string

func (i *identifier) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	*i = identifier(text)
	return nil
}

func (i *identifier) String() string { return string(*i) }

func (*identifier) Type() string { return "string" }
