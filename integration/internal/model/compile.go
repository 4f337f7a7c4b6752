package model

import (
	"crypto/sha1" //nolint:gosec // Redis names scripts by SHA-1.
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

const (
	chunkName = "user_script"
	// The globals that rewritten scripts call. No Lua source can spell them.
	takenName = "(taken)"
	textName  = "(text)"
)

// script is a compiled source. It never changes, so all servers share it.
type script struct {
	source, sha    string
	plain, counted *lua.FunctionProto
	branches       []branch
}

var compiled sync.Map // source to *script

func sha1hex(s string) string {
	sum := sha1.Sum([]byte(s)) //nolint:gosec // See the import.
	return hex.EncodeToString(sum[:])
}

func compile(source string) *script {
	if s, found := compiled.Load(source); found {
		return s.(*script)
	}
	s, counting := &script{source: source, sha: sha1hex(source)}, rewriter{counting: true}
	s.plain, s.counted = new(rewriter).compile(source), counting.compile(source)
	s.branches = counting.branches
	shared, _ := compiled.LoadOrStore(source, s)
	return shared.(*script)
}

// rewriter mends assignment, makes .. keep 14 digits of a number as C's Lua does, and can make each block report itself.
type rewriter struct {
	counting bool
	branches []branch
}

func (w *rewriter) compile(source string) *lua.FunctionProto {
	chunk, err := parse.Parse(strings.NewReader(source), chunkName)
	var proto *lua.FunctionProto
	if err == nil {
		w.statements(chunk)
		proto, err = lua.Compile(chunk, chunkName)
	}
	if err != nil {
		panic(refused("ERR Error compiling script (new function): " + err.Error()))
	}
	return proto
}

func callOf(name string, line int, arg ast.Expr) ast.Expr {
	fn := &ast.IdentExpr{Value: name}
	call := &ast.FuncCallExpr{Func: fn, Args: []ast.Expr{arg}, AdjustRet: true}
	for _, node := range []ast.Expr{fn, call} {
		node.SetLine(line)
		node.SetLastLine(line)
	}
	return call
}

func (w *rewriter) block(body *[]ast.Stmt, kind string, line int) {
	if w.statements(*body); w.counting {
		report := &ast.FuncCallStmt{Expr: callOf(takenName, line, &ast.NumberExpr{Value: strconv.Itoa(len(w.branches))})}
		report.SetLine(line)
		*body = append([]ast.Stmt{report}, *body...)
		w.branches = append(w.branches, branch{line, kind})
	}
}

func (w *rewriter) statements(body []ast.Stmt) {
	for i, statement := range body {
		switch s := statement.(type) {
		case *ast.AssignStmt:
			w.expressions(s.Lhs...)
			w.expressions(s.Rhs...)
			if len(s.Lhs) > 1 {
				body[i] = throughLocals(s)
			}
		case *ast.LocalAssignStmt:
			w.expressions(s.Exprs...)
		case *ast.FuncCallStmt:
			w.expressions(s.Expr)
		case *ast.ReturnStmt:
			w.expressions(s.Exprs...)
		case *ast.FuncDefStmt:
			w.expressions(s.Func)
		case *ast.DoBlockStmt:
			w.statements(s.Stmts)
		case *ast.IfStmt:
			w.expressions(s.Condition)
			w.block(&s.Then, "then", s.Line())
			w.block(&s.Else, "else", s.Line())
		case *ast.WhileStmt:
			w.expressions(s.Condition)
			w.block(&s.Stmts, "loop", s.Line())
		case *ast.RepeatStmt:
			w.expressions(s.Condition)
			w.block(&s.Stmts, "loop", s.Line())
		case *ast.NumberForStmt:
			w.expressions(s.Init, s.Limit, s.Step)
			w.block(&s.Stmts, "loop", s.Line())
		case *ast.GenericForStmt:
			w.expressions(s.Exprs...)
			w.block(&s.Stmts, "loop", s.Line())
		}
	}
}

func (w *rewriter) expressions(list ...ast.Expr) {
	for _, expression := range list {
		switch e := expression.(type) {
		case *ast.FunctionExpr:
			w.block(&e.Stmts, "function", e.Line())
		case *ast.StringConcatOpExpr:
			w.expressions(e.Lhs, e.Rhs)
			e.Lhs, e.Rhs = asText(e.Lhs), asText(e.Rhs)
		case *ast.FuncCallExpr:
			w.expressions(e.Func, e.Receiver)
			w.expressions(e.Args...)
		case *ast.TableExpr:
			for _, field := range e.Fields {
				w.expressions(field.Key, field.Value)
			}
			if len(e.Fields) == 0 { // gopher-lua would make room for 32 fields at the first.
				e.Fields = []*ast.Field{{Key: &ast.StringExpr{}, Value: &ast.NilExpr{}}}
			}
		case *ast.AttrGetExpr:
			w.expressions(e.Object, e.Key)
		case *ast.LogicalOpExpr:
			w.expressions(e.Lhs, e.Rhs)
		case *ast.RelationalOpExpr:
			w.expressions(e.Lhs, e.Rhs)
		case *ast.ArithmeticOpExpr:
			w.expressions(e.Lhs, e.Rhs)
		case *ast.UnaryMinusOpExpr:
			w.expressions(e.Expr)
		case *ast.UnaryNotOpExpr:
			w.expressions(e.Expr)
		case *ast.UnaryLenOpExpr:
			w.expressions(e.Expr)
		}
	}
}

// throughLocals evaluates all the values before it assigns any. gopher-lua gets a, b = b, a wrong.
func throughLocals(s *ast.AssignStmt) ast.Stmt {
	values := &ast.LocalAssignStmt{Exprs: s.Rhs}
	block := &ast.DoBlockStmt{Stmts: []ast.Stmt{values}}
	for i, target := range s.Lhs {
		name := "(value " + strconv.Itoa(i) + ")"
		values.Names = append(values.Names, name)
		// Last to first, as C's Lua does.
		block.Stmts = slices.Insert(block.Stmts, 1, ast.Stmt(&ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{&ast.IdentExpr{Value: name}}}))
	}
	for _, statement := range block.Stmts {
		statement.SetLine(s.Line())
	}
	return block
}

func asText(e ast.Expr) ast.Expr {
	switch e.(type) {
	case *ast.StringExpr, *ast.StringConcatOpExpr:
		return e
	}
	return callOf(textName, e.Line(), e)
}
