//! The program's types, as far as they say how memory is laid out.

use std::sync::Arc;

use crate::dwarf::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Rust,
}

impl Language {
    pub(crate) fn array_name(self, element: &str, count: Option<u64>) -> String {
        match (self, count) {
            (Self::Rust, Some(count)) => format!("[{element}; {count}]"),
            (Self::Rust, None) => format!("[{element}]"),
            _ => {
                // An array of `int[3]` is `int[5][3]`.
                let base = element.trim_end_matches(|c: char| c.is_ascii_digit() || c == '[' || c == ']');
                let (base, inner) =
                    element.split_at(element[base.len()..].find('[').map_or(element.len(), |at| base.len() + at));
                format!("{base}[{}]{inner}", count.map(|count| count.to_string()).unwrap_or_default())
            }
        }
    }
}

/// A type under the name that the program used for it. Typedefs and qualifiers are otherwise looked through.
#[derive(Clone, Debug)]
pub struct Type {
    /// `int[5]`, `struct point`, `const char *`, `std::vector<int>`.
    pub name: String,
    /// `None` for `void`, for what is only declared, and for an array of unknown length.
    pub size: Option<u64>,
    pub kind: TypeKind,
    /// It is `_Atomic`, or an atomic of the standard library of C++ or Rust.
    pub is_atomic: bool,
    pub language: Language,
}

#[derive(Clone, Debug)]
pub enum TypeKind {
    /// Nothing is known of the inside.
    Opaque,
    Scalar(Scalar),
    /// With each enumerator's name and value.
    Enumeration(Arc<[(String, u64)]>),
    /// `target` is `None` for `void *`.
    Pointer {
        target: Option<TypeRef>,
        is_reference: bool,
    },
    /// Also `std::array`.
    Array {
        element: Arc<Type>,
        count: Option<u64>,
    },
    /// A struct, class or union, or a Rust enum.
    Record(Arc<Record>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Boolean,
    Character,
    Signed,
    Unsigned,
    Float,
}

/// A type that is not built until [`Module::resolve`](crate::Module::resolve) is asked, since pointers form cycles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeRef(pub(crate) Key);

#[derive(Clone, Debug, Default)]
pub struct Record {
    /// In order of offset, with those of base classes and of unnamed members.
    pub members: Vec<Member>,
    pub is_union: bool,
    /// It has virtual functions, so a pointer to it may point to something larger.
    pub is_polymorphic: bool,
    /// A gap between members need not be padding.
    pub has_unknown_parts: bool,
    /// The first type argument of a template.
    pub argument: Option<TypeRef>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub offset: u64,
    /// For a bit field, the bytes that it touches. 0 for a flexible array.
    pub size: u64,
    pub is_bit_field: bool,
    pub ty: Arc<Type>,
}

impl Member {
    /// Whether this is the business of the compiler or of a standard library, and not a name that the program uses.
    pub fn is_internal(&self) -> bool {
        ["_M_", "__", "_vptr"].iter().any(|prefix| self.name.starts_with(prefix))
    }
}

impl Type {
    pub fn array(element: &Arc<Self>, count: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            name: element.language.array_name(&element.name, count),
            size: element.size.zip(count).and_then(|(size, count)| size.checked_mul(count)),
            kind: TypeKind::Array { element: element.clone(), count },
            is_atomic: false,
            language: element.language,
        })
    }

    pub fn element(&self) -> Option<&Arc<Self>> {
        if let TypeKind::Array { element, .. } = &self.kind { Some(element) } else { None }
    }

    pub fn record(&self) -> Option<&Record> {
        if let TypeKind::Record(record) = &self.kind { Some(record) } else { None }
    }

    /// What a pointer or reference points to.
    pub fn target(&self) -> Option<TypeRef> {
        if let TypeKind::Pointer { target, .. } = self.kind { target } else { None }
    }

    /// The array at a record's end that stands for however much more was allocated.
    pub fn flexible_member(&self) -> Option<&Member> {
        let last = self.record().filter(|record| !record.is_union)?.members.last()?;
        matches!(last.ty.kind, TypeKind::Array { count: None | Some(0 | 1), .. }).then_some(last)
    }

    /// A scalar, enumeration or pointer as the source would write it, from the bytes that hold it.
    pub fn format_value(&self, bits: u64) -> Option<String> {
        let unused = 64 - 8 * self.size.filter(|size| (1..=8).contains(size))?;
        let (unsigned, signed) = (bits << unused >> unused, bits.cast_signed() << unused >> unused);
        Some(match &self.kind {
            TypeKind::Scalar(Scalar::Boolean) if unsigned < 2 => (unsigned == 1).to_string(),
            TypeKind::Scalar(Scalar::Boolean | Scalar::Unsigned) => unsigned.to_string(),
            TypeKind::Scalar(Scalar::Signed) => signed.to_string(),
            TypeKind::Scalar(Scalar::Character) if unsigned == 0 => r"'\0'".to_owned(),
            TypeKind::Scalar(Scalar::Character) => format!("'{}'", (bits as u8).escape_ascii()),
            TypeKind::Scalar(Scalar::Float) if unused == 32 => format!("{:?}", f32::from_bits(bits as u32)),
            TypeKind::Scalar(Scalar::Float) if unused == 0 => format!("{:?}", f64::from_bits(bits)),
            TypeKind::Enumeration(enumerators) => {
                let named = enumerators.iter().find(|(_, value)| value << unused >> unused == unsigned);
                named.map_or_else(|| signed.to_string(), |(name, _)| name.clone())
            }
            TypeKind::Pointer { .. } => format!("{unsigned:#x}"),
            _ => return None,
        })
    }
}
