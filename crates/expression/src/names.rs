//! Finds the names in a CEL expression that can never resolve. The interpreter meets them only as
//! it runs, where a typo looks like any object that doesn't match.

use kube_cel::cel::{
    Context, ExecutionError, IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue},
};

use crate::{Error, MAX_NESTING, metering::NAMESPACES};

/// The only variable of an expression.
pub struct Variable<'a> {
    pub name: &'a str,
    /// Whether its object can have a field at this path, of one or two names.
    pub has_field: &'a (dyn Fn(&[&str]) -> bool + Sync),
}

pub(crate) struct Checker<'a> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) variable: &'a Variable<'a>,
}

impl Checker<'_> {
    /// `bound` are the variables of the comprehensions around it.
    pub(crate) fn check(&self, node: &IdedExpr, bound: &[&str], depth: usize) -> Result<(), Error> {
        if depth > MAX_NESTING {
            return Err(Error::TooDeep);
        }
        let inner = |child: &IdedExpr| self.check(child, bound, depth + 1);
        let undeclared = |name: &str| Err(Error::Syntax(format!("undeclared reference to {name}")));
        match &node.expr {
            Expr::Ident(name) if name != self.variable.name && !bound.contains(&&**name) => {
                undeclared(name)
            }
            Expr::Select(select) => match path(node, self.variable.name)
                .filter(|_| !select.test && !bound.contains(&self.variable.name))
            {
                Some(path) if path.len() <= 2 && !(self.variable.has_field)(&path) => {
                    Err(Error::Syntax(format!(
                        "{} has no field {}",
                        self.variable.name,
                        path.join(".")
                    )))
                }
                _ => inner(&select.operand),
            },
            Expr::Call(call) => {
                let namespace = call.target.as_deref().and_then(|target| match &target.expr {
                    Expr::Ident(name)
                        if NAMESPACES.contains(&&**name) && !bound.contains(&&**name) =>
                    {
                        Some(name)
                    }
                    _ => None,
                });
                let name = namespace.map_or(call.func_name.clone(), |namespace| {
                    format!("{namespace}.{}", call.func_name)
                });
                if name.starts_with(char::is_alphabetic) && !self.is_function(&name) {
                    return undeclared(&format!("{name}()"));
                }
                call.target
                    .as_deref()
                    .filter(|_| namespace.is_none())
                    .into_iter()
                    .chain(&call.args)
                    .try_for_each(inner)
            }
            Expr::Comprehension(each) => {
                inner(&each.iter_range)?;
                let bound = [bound, &[&each.iter_var, &each.accu_var]].concat();
                [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result]
                    .into_iter()
                    .try_for_each(|part| self.check(part, &bound, depth + 1))
            }
            Expr::List(list) => list.elements.iter().try_for_each(inner),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => inner(&entry.key).and_then(|()| inner(&entry.value)),
                EntryExpr::StructField(_) => Ok(()),
            }),
            _ => Ok(()),
        }
    }

    /// The interpreter lists no functions, so this calls it and sees how that fails.
    fn is_function(&self, name: &str) -> bool {
        let node = |expr| IdedExpr { id: 0, expr };
        let args = vec![node(Expr::Literal(LiteralValue::Null)); 3];
        let call = node(Expr::Call(CallExpr { func_name: name.into(), target: None, args }));
        !matches!(self.context.resolve(&call), Err(ExecutionError::UndeclaredReference(_)))
    }
}

/// The fields in `variable.a.b`.
fn path<'a>(node: &'a IdedExpr, variable: &str) -> Option<Vec<&'a str>> {
    let (mut fields, mut node) = (Vec::new(), node);
    while let Expr::Select(select) = &node.expr {
        fields.insert(0, &*select.field);
        node = &select.operand;
    }
    matches!(&node.expr, Expr::Ident(name) if name == variable).then_some(fields)
}
