//! saltgate's types as query parameters and result columns.

use bytes::BytesMut;
use jiff::{Timestamp, civil::Date};
use saltgate_core::{
    ids::{KeyId, PoolId, ProxyId, RequestId, RunId, TenantId, TrustGroupId},
    money::{Money, Price},
    time::{Month, UnixMs},
};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use uuid::Uuid;

use super::numeric;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A price is stored per million tokens.
const MILLION: i128 = 1_000_000;

/// Carries an amount, price, instant, month or id: `&Sql(amount)` as a parameter, and
/// `let Sql(amount) = row.try_get(0)?` from a row.
#[derive(Clone, Copy, Debug)]
pub struct Sql<T>(pub T);

/// A NUMERIC, in 10⁻¹² units.
#[derive(Debug)]
struct Picos(i128);

impl ToSql for Picos {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        numeric::encode(self.0, out);
        Ok(IsNull::No)
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::NUMERIC
    }

    to_sql_checked!();
}

impl FromSql<'_> for Picos {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(numeric::decode(raw).ok_or("not an amount with at most 12 decimal places")?))
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::NUMERIC
    }
}

macro_rules! stored_as {
    ($ours:ty, $stored:ty, |$value:ident| $write:expr, |$column:ident| $read:expr) => {
        impl ToSql for Sql<$ours> {
            fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
                let $value = &self.0;
                $write.to_sql(ty, out)
            }

            fn accepts(ty: &Type) -> bool {
                <$stored as ToSql>::accepts(ty)
            }

            to_sql_checked!();
        }

        impl FromSql<'_> for Sql<$ours> {
            fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, Failure> {
                let $column = <$stored>::from_sql(ty, raw)?;
                Ok(Self($read))
            }

            fn accepts(ty: &Type) -> bool {
                <$stored as FromSql>::accepts(ty)
            }
        }
    };
}

stored_as!(Money, Picos, |amount| Picos(amount.picos()), |column| Money::from_picos(column.0));
stored_as!(Price, Picos, |price| Picos(i128::from(price.picos_per_token()) * MILLION), |column| {
    if column.0 % MILLION != 0 {
        return Err("not a price with at most 6 decimal places".into());
    }
    Price::from_picos_per_token(column.0 / MILLION)?
});
stored_as!(UnixMs, Timestamp, |at| at.timestamp(), |column| column.into());
stored_as!(Month, Date, |month| month.0, |column| Month(column));
stored_as!(TenantId, &str, |id| id.as_str(), |column| column.parse()?);
stored_as!(KeyId, &str, |id| id.as_str(), |column| column.parse()?);
stored_as!(TrustGroupId, &str, |id| id.as_str(), |column| column.parse()?);
stored_as!(PoolId, &str, |id| id.as_str(), |column| column.parse()?);
stored_as!(RequestId, Uuid, |id| id.0, |column| RequestId(column));
stored_as!(RunId, Uuid, |id| id.0, |column| RunId(column));
stored_as!(ProxyId, Uuid, |id| id.0, |column| ProxyId(column));
