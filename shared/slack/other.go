//go:build !linux

package slack

import "time"

func setAllThreads(time.Duration) {}

func setThread(time.Duration) {}
