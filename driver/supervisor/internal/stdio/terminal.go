package stdio

import (
	"strconv"

	"golang.org/x/sys/unix"

	"nereus/driver/supervisor/internal/account"
	"nereus/driver/supervisor/internal/fdio"
	"nereus/shared/wire"
)

const (
	// terminalBacklog is above what the kernel buffers for a terminal, which does not tell its true backlog.
	terminalBacklog = 128 << 10
	// In line mode the kernel keeps 4,095 bytes of a line and drops the rest. So at maxLineLength, the line is passed
	// to the program unfinished.
	maxLineLength = 4000
)

func (s *Streams) openTerminal(owner account.Account, size wire.Size) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.Stdout = fdio.New(master)
	s.Stdin = &terminalInput{master: s.Stdout}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	slave, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return err
	}
	s.Child[0], s.Child[1] = slave, slave
	_ = chown(slave, owner) // the inherited descriptor works all the same
	if err := setLoginModes(slave); err != nil {
		return err
	}
	if size == (wire.Size{}) {
		return nil
	}
	return s.Resize(size)
}

// setLoginModes adds what a new terminal lacks of a login's modes, which are those of `stty sane iutf8`. Without IUTF8,
// erasing "ä" would remove only its last byte.
func setLoginModes(terminal int) error {
	modes, err := unix.IoctlGetTermios(terminal, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8 | unix.BRKINT | unix.IMAXBEL
	return unix.IoctlSetTermios(terminal, unix.TCSETS, modes)
}

// Resize sets the size of a terminal, which tells the program. Pipes have none.
func (s *Streams) Resize(size wire.Size) error {
	if !s.terminal {
		return nil
	}
	return s.Stdout.Control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// terminalInput writes to a terminal as if the input were typed.
type terminalInput struct {
	master *fdio.File
	line   line
}

func (t *terminalInput) Write(p []byte) error {
	for len(p) > 0 {
		n, full := t.line.take(p)
		if _, err := t.master.Write(p[:n]); err != nil {
			return err
		}
		if full {
			t.flushLine()
		}
		p = p[n:]
	}
	return nil
}

func (t *terminalInput) End() {
	if t.line.hasText {
		t.flushLine()
	}
	_, _ = t.master.Write([]byte{t.mode().Cc[unix.VEOF]})
}

func (t *terminalInput) Abandon() { t.master.ExpireWrites() }

// flushLine passes an unfinished line to the program. After some text, the end-of-file character does only that: it is
// neither read nor echoed.
func (t *terminalInput) flushLine() {
	t.line = line{}
	if mode := t.mode(); mode.Lflag&unix.ICANON != 0 && mode.Cc[unix.VEOF] != 0 {
		_, _ = t.master.Write([]byte{mode.Cc[unix.VEOF]})
	}
}

func (t *terminalInput) mode() (mode unix.Termios) {
	_ = t.master.Control(func(fd int) error {
		current, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err == nil {
			mode = *current
		}
		return err
	})
	return mode
}

// line follows the line that is being typed.
type line struct {
	length  int  // at most this long, since some of it may have been erased
	hasText bool // certainly not empty: the last byte was no editing key
}

// take returns how much of p may be typed, and whether the line must then be flushed.
func (l *line) take(p []byte) (n int, full bool) {
	for i, b := range p {
		if b == '\n' || b == '\r' {
			*l = line{}
			continue
		}
		l.length++
		l.hasText = !isEditingKey(b)
		if l.length >= maxLineLength && l.hasText {
			return i + 1, true
		}
	}
	return len(p), false
}

// isEditingKey knows the default keys that add nothing to a line: ^C ^D ^Q ^R ^S ^U ^V ^W ^Z ^\ and erase.
func isEditingKey(b byte) bool {
	switch b {
	case 0x03, 0x04, 0x11, 0x12, 0x13, 0x15, 0x16, 0x17, 0x1a, 0x1c, 0x7f:
		return true
	}
	return false
}
