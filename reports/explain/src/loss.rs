//! The words for where a leaked block was lost, and for the cycle that holds it.

use crate::site::Site;
use crate::text::grouped;
use vakt_finding::{Finding, Leak, Losing};

/// What stands before and after "here" at the line of the loss.
pub(crate) fn label(finding: &Finding) -> Option<(String, String)> {
    let (leak, site) = (finding.leak.as_ref()?, Site::of(&finding.lost));
    let loss = leak.loss.as_ref()?;
    let variable = loss.variable.as_deref().unwrap_or("a local variable");
    let lead = match loss.blocks.filter(|&blocks| Some(blocks) < leak.blocks) {
        Some(blocks) => format!("{} of them lost", grouped(blocks)),
        None => "lost".to_owned(),
    };
    let tail = match loss.how? {
        Losing::Overwritten => ", when the last pointer was overwritten".to_owned(),
        Losing::OwnerFreed => ", when the memory that held the last pointer was freed".to_owned(),
        Losing::Removed => ", when a container let go of the last pointer".to_owned(),
        Losing::NotKept => ": this statement keeps no pointer".to_owned(),
        _ if !site.library.is_empty() => ": this call keeps no pointer".to_owned(),
        Losing::Return => format!(", when the function returned and left {variable} behind"),
        Losing::ScopeExit => format!(", when {variable} went out of scope"),
        Losing::ScopeEnd => return Some((format!("{lead} when {variable}, declared"), ", went out of scope".into())),
        Losing::Exception => format!(", when an exception left {variable} behind"),
        Losing::LongJump => format!(", when a longjmp left {variable} behind"),
    };
    Some((lead, tail))
}

pub(crate) fn cycle(leak: &Leak) -> Option<String> {
    const MOST_NAMED: usize = 6;
    let members = match &leak.cycle[..] {
        [] => return None,
        [first, rest @ ..] if rest.iter().all(|member| member == first) => first.clone(),
        all if all.len() > MOST_NAMED => all[..MOST_NAMED].join(", then ") + ", and so on",
        all => all.join(", then "),
    };
    Some(format!("The leaked blocks point to each other in a cycle: through {members}."))
}

/// `release` is what would free the block.
pub(crate) fn advice(leak: &Leak, release: &str) -> Option<String> {
    Some(match leak.loss.as_ref()?.how? {
        Losing::Overwritten => format!("a {release} of the old block is missing before the pointer is replaced."),
        Losing::OwnerFreed => "what the owner points to must be freed before the owner is.".to_owned(),
        Losing::Removed => {
            format!("a container does not {release} what its elements point to. Let it hold std::unique_ptrs.")
        }
        Losing::Exception => {
            format!("the exception skips the {release}. Let a std::unique_ptr or a container own the memory.")
        }
        Losing::Return | Losing::ScopeExit | Losing::LongJump => format!("a {release} is missing on this way out."),
        Losing::ScopeEnd => format!("a {release} is missing before the end of that variable's block."),
        Losing::NotKept => format!("the pointer should be kept, for a {release} after its last use."),
    })
}

/// How to learn where the leak was lost, or why that is not known.
pub(crate) fn missing(finding: &Finding) -> Option<&'static str> {
    let leak = finding.leak.as_ref().filter(|leak| leak.class == vakt_finding::LeakClass::Definite)?;
    match &leak.loss {
        _ if !finding.lost.is_empty() => None,
        Some(_) => Some(
            "where the last pointer was lost is not known. Either no variable ever held it, or code that was not \
             compiled with -g -O0 had it last.",
        ),
        None => (finding.tool.as_deref() == Some("memcheck"))
            .then_some("--track-leaks=yes shows where the last pointer was lost."),
    }
}
