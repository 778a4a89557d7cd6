//! What an address's place in or beside an object says of the error.

use vakt_finding::{Address, Finding, Kind, Object, Storage};

/// Every system keeps at least this much unmapped at address 0.
const NULL_REGION: u64 = 4 << 10;

pub fn is_null(address: Address) -> bool {
    address.0 < NULL_REGION
}

/// The object that the address is in, or else nearest to. Overflows are commoner than underflows, so they win a tie.
pub fn likeliest(candidates: Vec<Object>) -> Option<Object> {
    let is_file_name = |object: &Object| {
        let file = object.declared.as_ref().and_then(|place| place.file.as_ref());
        object.literal.is_some() && object.literal.as_ref() == file
    };
    let distance = |object: &Object| match (object.offset, object.size) {
        (None, _) => u64::MAX,
        (Some(offset), _) if offset < 0 => offset.unsigned_abs(),
        (Some(offset), size) => size.map_or(0, |size| (offset.unsigned_abs() + 1).saturating_sub(size)),
    };
    candidates.into_iter().min_by_key(|object| (is_file_name(object), distance(object), object.offset < Some(0)))
}

/// Whether the address lies in the object, if that is known.
pub fn is_inside(object: &Object) -> Option<bool> {
    let offset = object.offset?;
    Some(u64::try_from(offset).is_ok_and(|offset| object.size.is_none_or(|size| offset < size)))
}

pub fn overflow_of(storage: Storage) -> Kind {
    match storage {
        Storage::Heap => Kind::HeapBufferOverflow,
        Storage::Stack => Kind::StackBufferOverflow,
        Storage::Global => Kind::GlobalBufferOverflow,
    }
}

/// The kind of a bad access of which only the object is known.
pub fn kind_of_access(finding: &Finding) -> Option<Kind> {
    let object = finding.object.as_ref()?;
    if is_inside(object)? && object.freed {
        return Some(Kind::HeapUseAfterFree);
    }
    let size = finding.access.as_ref().and_then(|access| access.size).unwrap_or(1);
    let fits = is_inside(object)? && object.offset?.unsigned_abs().saturating_add(size) <= object.size?;
    object.storage.filter(|_| !fits).map(overflow_of)
}
