package osmem

func exemptFromLockLimit() bool { return false }
