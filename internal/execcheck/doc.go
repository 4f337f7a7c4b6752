// Package execcheck checks the user's commands before Exec runs them in a script.
//
// A script cannot undo what it has done. If Redis refuses to start the third command, the first two
// have already taken effect. So [Checker.Check] looks for such a command beforehand, in the first of
// these ways that the server allows:
//
//   - It reads the server's COMMAND INFO, which it caches. The script then checks the ACL itself. This
//     needs Redis 7, and usually takes no request.
//   - It has a read-only script try the commands. This needs Redis 7 too.
//   - It has MULTI queue the commands, and then discards them.
//
// The check also finds the keys that the commands use, because the script has to declare them.
// No check writes anything.
package execcheck
